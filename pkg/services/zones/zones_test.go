package zones

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

const (
	corp = "corp.example"
	head = "$TTL 60\n@ SOA ns mail 100 1 1 1 1\n@ NS ns\n"
)

// member is a node's service, with short ways to use it.
type member struct {
	*Service
	t *testing.T
}

func start(t *testing.T, n *node.Node) member {
	s, err := Start(n)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return member{s, t}
}

// network returns members of which the first owns corp, with a record at www.
func network(t *testing.T, count int) (members []member) {
	t.Parallel()
	nodes := nodetest.NewNetwork(t)
	for i := range count {
		members = append(members, start(t, nodes.Start(fmt.Sprint("node", i), nodes.State(t.TempDir()))))
	}
	members[0].ok(members[0].Import(corp, []byte(head+"www A 192.0.2.1"), false))
	for _, m := range members {
		m.await("www A", "192.0.2.1")
	}
	return members
}

// team is network, with the members from the second up to writers as writers.
func team(t *testing.T, count, writers int) []member {
	members := network(t, count)
	for _, m := range members[1 : 1+writers] {
		members[0].ok(members[0].Appoint(corp, Writer, m.self))
	}
	settle(members...)
	return members
}

func (m member) ok(_ any, err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m member) set(record string) error {
	words := strings.Fields(record)
	_, err := m.Set(corp, types.Selection{Name: words[0], Type: words[1], Data: words[2:]})
	return err
}

// lookup answers a question such as "www A" with the data, or else the response code.
func lookup(v View, question string) string {
	name, kind, _ := strings.Cut(question, " ")
	var msg dns.Msg
	if _, found := v.Respond(&msg, dns.Question{Name: strings.TrimPrefix(name+"."+corp+".", "@."), Qtype: dns.StringToType[kind]}, false); !found {
		return "no zone"
	} else if len(msg.Answer) == 0 {
		return dns.RcodeToString[msg.Rcode]
	}
	var data []string
	for _, rr := range msg.Answer {
		data = append(data, dns.Field(rr, 1))
	}
	return strings.Join(data, " ")
}

func (m member) expect(question, want string) {
	m.t.Helper()
	if got := lookup(m.View(Everything), question); got != want {
		m.t.Errorf("%s is %s on %s, and not %s", question, got, m.node.Name(), want)
	}
}

func (m member) await(question, want string) {
	m.t.Helper()
	nodetest.Wait(m.t, question+" to be "+want, func() bool { return lookup(m.View(Everything), question) == want })
}

func (m member) serial() uint32 {
	info, _ := m.Info(corp)
	return info.Serial
}

// settle waits until the members have one ledger, and have taken it in.
func settle(members ...member) {
	members[0].t.Helper()
	for _, m := range members {
		nodetest.Wait(m.t, "one ledger", func() bool { return m.ledger.Summary().Root == members[0].ledger.Summary().Root })
		m.update()
	}
}

// forge writes a record set of corp as a member could that goes around the service.
func (m member) forge(writer peer.ID, name string, set protocol.RecordSet) error {
	return m.forgeType(writer, name, dns.TypeA, set)
}

func (m member) forgeType(writer peer.ID, name string, kind uint16, set protocol.RecordSet) error {
	e, _ := m.snapshot(corp)
	set.Zone = e.ID
	value, _ := blockchain.Marshal(set)
	return m.ledger.Put(protocol.ZoneRecordsBucket, protocol.RecordSetKey{Zone: corp, Writer: writer.String(), Type: kind, Name: name}.String(), value)
}

func address(last byte) protocol.RecordSet {
	return protocol.RecordSet{TTL: 60, Data: [][]byte{{192, 0, 2, last}}, Count: 1}
}

func TestANodeWithoutZonesHoldsNothing(t *testing.T) {
	n := nodetest.Nodes(t, 1)[0]
	m := start(t, n)
	idle := func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.changes == nil && len(m.zoneStates) == 0 && len(m.ledger.Bucket(protocol.ZoneRecordsBucket)) == 0
	}
	if !idle() || m.update() != nil {
		t.Error("it has a subscription or a timer")
	}
	m.ok(m.Create(Plan{Name: "Corp.Example."}))
	if m.serial() != 1 || m.Delete(corp) != nil || !idle() {
		t.Error("a deleted zone has left something")
	}
}

func TestOnlyWritersCount(t *testing.T) {
	members := network(t, 3)
	owner, writer, reader := members[0], members[1], members[2]
	if err := writer.set("www A 192.0.2.2"); !errors.Is(err, ErrDenied) {
		t.Error(err)
	}
	if _, err := writer.Appoint(corp, Writer, writer.self); !errors.Is(err, ErrDenied) {
		t.Error(err)
	}
	if reader.forge(owner.self, "www", address(66)) == nil {
		t.Error("the ledger took an entry under another's key")
	}
	reader.ok(nil, reader.forge(reader.self, "www", address(66)))
	settle(reader, owner, writer)
	if owner.expect("www A", "192.0.2.1"); owner.serial() != 100 {
		t.Errorf("the serial is %d", owner.serial())
	}

	owner.ok(owner.Appoint(corp, Writer, writer.self))
	settle(members...)
	writer.ok(nil, writer.set("www A 192.0.2.2"))
	writer.ok(nil, writer.set("own A 192.0.2.3"))
	settle(writer, owner, reader)
	before := reader.serial()

	owner.ok(owner.Dismiss(corp, Writer, writer.self))
	settle(members...)
	writer.ok(nil, writer.forge(writer.self, "own", address(66)))
	settle(writer, owner, reader)
	for _, m := range members {
		m.expect("www A", "192.0.2.2")
		m.expect("own A", "192.0.2.3")
		if m.serial() != owner.serial() || !zone.Later(m.serial(), before) {
			t.Errorf("the serial went from %d to %d, and the owner has %d", before, m.serial(), owner.serial())
		}
	}
}

func TestTheCausallyLaterWriteWinsWhateverTheClocks(t *testing.T) {
	b := &zoneState{drafts: map[string][]draft{}}
	ahead := draft{kind: dns.TypeA, writer: "ahead", version: 900}
	later := draft{kind: dns.TypeA, writer: "later", version: 100, Seen: map[string]uint64{ahead.writer.String(): 900}}
	apart := draft{kind: dns.TypeA, writer: "apart", version: 50}
	for _, drafts := range [][]draft{{ahead, later, apart}, {apart, later, ahead}} {
		b.drafts["x."] = drafts
		if heads := b.heads("x.", dns.TypeA); len(heads) != 2 || heads[0].writer != "later" || heads[1].writer != "apart" {
			t.Error(heads)
		}
	}
}

func TestANameHasFewUnassignedTypes(t *testing.T) {
	owner := network(t, 1)[0]
	file := []byte(`x TYPE65226 \# 1 00` + "\n")
	for kind := range maxUnassigned - 1 {
		file = fmt.Appendf(file, "x TYPE%d \\# 0\n", 5000+kind)
	}
	owner.ok(owner.Import(corp, file, false))
	owner.ok(nil, owner.set(`x TYPE65226 \# 1 01`))
	if err := owner.set(`x TYPE4999 \# 1 00`); err == nil || !strings.Contains(err.Error(), "not assigned") {
		t.Errorf("one more: %v", err)
	}
	// A writer that goes around the service gets no more, and every member keeps the same.
	for _, step := range []int{1, -1} {
		z := newZoneState(&definition{owner: "owner"})
		z.clear()
		for i := -100; i <= 100; i++ {
			z.take(protocol.RecordSetKey{Name: "@", Type: uint16(5100 + i*step)}, blockchain.Record{Owner: "owner", Value: "{}"})
		}
		if kinds := z.kinds(z.Origin()); len(kinds) != maxUnassigned || kinds[len(kinds)-1] != 5000+maxUnassigned-1 {
			t.Errorf("it keeps %v", kinds)
		}
	}
}

func TestTheSerialSurvivesEntriesThatVanish(t *testing.T) {
	members := network(t, 2)
	owner, other := members[0], members[1]
	before := other.serial()
	owner.ok(nil, owner.ledger.Delete(protocol.ZoneRecordsBucket, protocol.RecordSetKey{Zone: corp, Writer: owner.self.String(), Type: dns.TypeA, Name: "www"}.String()))
	nodetest.Wait(t, "a later serial", func() bool {
		if zone.Later(before, other.serial()) {
			t.Fatalf("the serial fell to %d", other.serial())
		}
		return other.serial() != before && other.serial() == owner.serial()
	})
	for _, change := range []func(string) (types.Zone, error){owner.Sign, owner.Unsign} {
		before = owner.serial()
		if owner.ok(change(corp)); !zone.Later(owner.serial(), before) {
			t.Errorf("the serial went from %d to %d", before, owner.serial())
		}
	}
}

func TestAZoneCannotBeShadowed(t *testing.T) {
	members := network(t, 2)
	owner, other := members[0], members[1]
	if _, err := other.Create(Plan{Name: "www." + corp}); !errors.Is(err, ErrTaken) {
		t.Error(err)
	}
	other.ok(other.Import("example", []byte(head+"www.corp A 192.0.2.66"), false))
	inner := protocol.Zone{Format: protocol.ZoneFormat, ID: "inner", Created: 1 << 60}
	other.ok(nil, other.putDefinition("www."+corp, inner))
	settle(other, owner)
	owner.expect("www A", "192.0.2.1")
	if warnings := other.Warnings(); len(warnings) != 1 || warnings[0].Code != "zone-hidden" {
		t.Error(warnings)
	}

	// A false date helps neither where the zone was named, nor where it was known before.
	inner.Created = 0
	other.ok(nil, other.putDefinition("www."+corp, inner))
	settle(other, owner)
	if got := lookup(owner.View(func(name string) Acceptance { return Within([]string{corp}, name) }), "www A"); got != "192.0.2.1" {
		t.Error(got)
	}
	owner.mu.Lock()
	known := owner.memory.Known[corp]
	known.Since = 1
	owner.memory.put(corp, known)
	owner.mu.Unlock()
	owner.ok(nil, owner.set("new A 192.0.2.2"))
	owner.expect("www A", "192.0.2.1")

	owner.ok(owner.Appoint(corp, Writer, other.self))
	owner.expect("www A", "SERVFAIL") // the inner zone now counts, and has no SOA
}

func TestOnlyServersHaveTheSecrets(t *testing.T) {
	members := network(t, 3)
	owner, server, writer := members[0], members[1], members[2]
	owner.ok(owner.AddKey(corp, protocol.ZoneKey{Name: "Acme.", Update: true}, []byte("sixteen byte key")))
	owner.ok(owner.Sign(corp))
	owner.ok(owner.Appoint(corp, Server, server.self))
	owner.ok(owner.Appoint(corp, Writer, writer.self))
	settle(members...)
	for i, m := range members {
		e, _ := m.snapshot(corp)
		_, secret, found := e.Key("acme.")
		_, err := m.unseal(e.definition)
		if want := i < 2; found != want || (string(secret) == "sixteen byte key") != want || (e.signer != nil) != want || (err == nil) != want {
			t.Errorf("%s: found %v, signer %v, %v", m.node.Name(), found, e.signer != nil, err)
		}
	}

	held, _ := owner.snapshot(corp)
	info, _ := owner.Info(corp)
	shown, _ := json.Marshal([]any{info, writer.ledger.Bucket(protocol.ZonesBucket)})
	file, err := os.ReadFile(server.node.State().Path(memoryFile))
	owner.ok(nil, err)
	all := slices.Concat(shown, file, held.Secrets.Box)
	for _, secret := range [][]byte{held.secrets.DNSSEC, held.secrets.TSIG["acme"]} {
		if bytes.Contains(all, secret) || bytes.Contains(all, []byte(base64.StdEncoding.EncodeToString(secret))) {
			t.Error("a key is in the clear")
		}
	}

	// Nor do they use them for a zone into which another member has copied them.
	e, _ := writer.snapshot(corp)
	writer.ok(nil, writer.putDefinition("copy.example", e.definition.Zone))
	settle(writer, server)
	if copied, err := server.snapshot("copy.example"); err != nil || copied.secrets != nil {
		t.Errorf("the copy was opened, or is missing: %v", err)
	}
}

func TestDeletingAZoneRemovesEveryWritersRecords(t *testing.T) {
	members := team(t, 4, 3)
	owner, writer, removed, stopped := members[0], members[1], members[2], members[3]
	for _, m := range members[1:] {
		m.ok(nil, m.set(m.node.Name()+" A 192.0.2.3"))
		owner.await(m.node.Name()+" A", "192.0.2.3")
	}
	owner.ok(owner.Dismiss(corp, Writer, removed.self))
	settle(members...)
	stopped.Close() // as if it crashed between the ledger's step and its own
	owner.ok(nil, owner.Delete(corp))
	nodetest.Wait(t, "the zone to go", func() bool { return len(stopped.ledger.Bucket(protocol.ZonesBucket)) == 0 })
	start(t, stopped.node)
	nodetest.Wait(t, "the records to go", func() bool { return len(owner.ledger.Bucket(protocol.ZoneRecordsBucket)) == 0 })
	writer.ok(writer.Create(Plan{Name: corp}))
	owner.await("www A", "NXDOMAIN")
}

func TestImport(t *testing.T) {
	m := network(t, 1)[0]
	stored := func() string {
		return fmt.Sprint(m.ledger.Bucket(protocol.ZonesBucket), m.ledger.Bucket(protocol.ZoneRecordsBucket))
	}
	before := stored()
	for file, want := range map[string]string{
		"a A 192.0.2.2\nb A nonsense":            "line 2",
		"a A 192.0.2.2\n\nwww CNAME a":           "line 3: www.corp.example. cannot have CNAME beside A",
		"a CNAME b\na CNAME c":                   "line 2: a.corp.example. can have only one",
		"a A 192.0.2.2\na SOA ns mail 1 1 1 1 1": "line 2: an SOA record belongs",
		"$GENERATE 1-1001 many TXT $":            "line 1",
		"; nothing":                              "no records",
	} {
		if _, err := m.Import(corp, []byte(file), false); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", file, err)
		}
	}
	for zoneName, replace := range map[string]bool{corp: true, "new.example": false} {
		if _, err := m.Import(zoneName, []byte("a A 192.0.2.2"), replace); !errors.Is(err, ErrInvalid) {
			t.Errorf("a whole zone without an SOA: %v", err)
		}
	}
	if stored() != before {
		t.Error("a failed import has changed the ledger")
	}

	for _, step := range []struct {
		file      string
		replace   bool
		want, www string
	}{
		{head + "www A 192.0.2.1", false, "0 100 0", "192.0.2.1"},
		{"a 1 A 192.0.2.2\na 2 A 192.0.2.3", false, "1 101 2", "192.0.2.1"},
		{strings.Replace(head, "100", "2026010100", 1) + "www CNAME b.", true, "4 2026010100 0", "b."},
		{head, true, "1 2026010101 0", "NXDOMAIN"},
	} {
		done, err := m.Import(corp, []byte(step.file), step.replace)
		if got := fmt.Sprint(done.Changed, done.Serial, len(done.Notes)); err != nil || got != step.want {
			t.Errorf("%q: %+v, %v", step.file, done, err)
		}
		m.expect("www A", step.www)
	}
}

func TestASignedZoneTakesItsOwnExportAsItIs(t *testing.T) {
	m := network(t, 1)[0]
	m.ok(m.Sign(corp))
	write, err := m.Export(corp)
	m.ok(nil, err)
	var file bytes.Buffer
	m.ok(nil, write(&file))
	before := m.serial()
	if done, err := m.Import(corp, file.Bytes(), true); err != nil || done.Changed != 0 || done.Serial != before {
		t.Errorf("%+v, %v", done, err)
	}
	m.ok(m.Unsign(corp))
	m.expect("@ DNSKEY", "NOERROR")
}

// The ledger wakes its watchers in no order. Many of them give the service time to look before its record is there.
func TestTheLastChangeIsNotLeftWaiting(t *testing.T) {
	m := network(t, 1)[0]
	for range 5000 {
		_, stop := m.ledger.Watch(protocol.ZoneRecordsBucket)
		defer stop()
	}
	for i := range byte(20) {
		m.ok(nil, m.forge(m.self, "last", address(i)))
		m.await("last A", fmt.Sprint("192.0.2.", i))
	}
}

func TestFallingBehindTheLedgerLosesNothing(t *testing.T) {
	m := network(t, 1)[0]
	const sets = 4
	m.mu.Lock()
	for i := range sets {
		if i == sets/2 {
			m.unsubscribe() // as the ledger does once the channel is full
		}
		set := address(1)
		set.Count += uint64(i)
		if err := m.forge(m.self, "busy", set); err != nil {
			t.Error(err)
		}
	}
	m.mu.Unlock()
	nodetest.Wait(t, "the last write", func() bool { return m.serial() == 100+sets })
}

// send has the member take an update, and returns the response code.
func (m member) send(script string) string {
	update := new(dns.Msg).SetUpdate(corp + ".")
	verbs := map[string]func([]dns.RR){
		"add": update.Insert, "remove": update.Remove, "clear": update.RemoveName, "equals": update.Used, "used": update.NameUsed, "unset": update.RRsetNotUsed,
	}
	for line := range strings.SplitSeq(script, "; ") {
		verb, record, _ := strings.Cut(line, " ")
		rr, err := dns.NewRR("$ORIGIN " + corp + ".\n" + record)
		m.ok(rr, err)
		verbs[verb]([]dns.RR{rr})
	}
	wire, err := update.Pack()
	m.ok(nil, errors.Join(err, update.Unpack(wire)))
	return dns.RcodeToString[m.View(Everything).Enclosing(corp+".").Update(update)]
}

func TestUpdates(t *testing.T) {
	m := network(t, 1)[0]
	for _, step := range []struct{ script, rcode, question, want string }{
		{"add a A 192.0.2.2; add a A 192.0.2.3; add a TXT x", "NOERROR", "a A", "192.0.2.2 192.0.2.3"},
		{"equals a A 192.0.2.2; add b A 192.0.2.2", "NXRRSET", "b A", "NXDOMAIN"},
		{"equals a A 192.0.2.3; equals A A 192.0.2.2; remove a A 192.0.2.2", "NOERROR", "a A", "192.0.2.3"},
		{"used b TXT x", "NXDOMAIN", "b A", "NXDOMAIN"},
		{"unset a TXT x", "YXRRSET", "a TXT", "x"},
		{"add b A 192.0.2.2; add other.example. A 192.0.2.2", "NOTZONE", "b A", "NXDOMAIN"},
		{"add a CNAME www", "NOERROR", "a CNAME", "NOERROR"},
		{"clear a TXT x; add a CNAME b.; add a CNAME c.; add a TXT y", "NOERROR", "a TXT", "c."},
		{"clear @ TXT x; remove @ NS ns", "NOERROR", "@ NS", "ns.corp.example."},
		{"add @ SOA stale. mail 1 1 1 1 1", "NOERROR", "@ SOA", "ns.corp.example."},
		{"add @ SOA fresh. mail 5000 1 1 1 1", "NOERROR", "@ SOA", "fresh."},
	} {
		if got := m.send(step.script); got != step.rcode {
			t.Errorf("%s: %s", step.script, got)
		}
		m.expect(step.question, step.want)
	}
	if m.serial() != 5000 {
		t.Errorf("the serial is %d", m.serial())
	}
}

// The first release stored this AMTRELAY record without its relay, and a secondary refuses a zone that has it.
func TestAStoredRecordThatIsNotValidIsLeftOutAndNamed(t *testing.T) {
	m := network(t, 1)[0]
	m.ok(nil, m.forgeType(m.self, "relay", dns.TypeAMTRELAY, protocol.RecordSet{TTL: 60, Data: [][]byte{{10, 0x81}}, Count: 1}))
	m.update()
	m.expect("relay AMTRELAY", "NXDOMAIN")
	if got := m.Warnings(); len(got) != 1 || !strings.Contains(got[0].Message, "relay.corp.example. AMTRELAY") {
		t.Errorf("the warnings are %v", got)
	}
	m.ok(nil, m.set("relay AMTRELAY 10 1 1 203.0.113.15"))
	m.expect("relay AMTRELAY", "0a81cb00710f")
	if got := m.Warnings(); len(got) != 0 {
		t.Errorf("the warnings are still %v", got)
	}
}

// BIND refuses both, but the first release served them, and clients use them.
func TestAStoredRecordThatWorksIsStillServed(t *testing.T) {
	m := network(t, 1)[0]
	for kind, text := range map[uint16]string{dns.TypeNAPTR: `1 2 "u" "E2U+sip" "!^+44(.*)$!sip:a@b!" .`, dns.TypeIPSECKEY: "10 1 0 192.0.2.1"} {
		name := dns.Type(kind).String()
		rr, err := dns.NewRR(". 60 " + name + " " + text)
		m.ok(nil, err)
		m.ok(nil, m.forgeType(m.self, "old", kind, protocol.RecordSet{TTL: 60, Data: encode([]dns.RR{rr}).Data, Count: 1}))
		m.update()
		m.expect("old "+name, strings.Fields(text)[0])
		if got := m.Warnings(); len(got) != 1 || !strings.Contains(got[0].Message, "old.corp.example. "+name) {
			t.Errorf("the warnings are %v", got)
		}
		if _, err := zone.Normal(rr); err == nil || m.set("new "+name+" "+text) == nil {
			t.Errorf("a new %s record of the kind is taken", name)
		}
	}
}
