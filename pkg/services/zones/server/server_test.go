package server

import (
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/goleak"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	origin = "test."
	secret = "sixteen byte key"
	hosts  = 2000
)

// single is one zone, with a key that allows everything.
type single struct{ zone *zone.Zone }

func newSingle(tb testing.TB, more ...string) single {
	apex, _ := zone.KeyOf(origin)
	b := zone.NewBuilder(apex)
	lines := []string{"test. SOA ns. mail. 0 1 1 1 1", "*.w.test. CNAME host1.test.", "d.test. DNAME w.test.", "c.test. NS host1.test."}
	for i := range hosts {
		lines = append(lines, fmt.Sprintf("host%d.test. A 192.0.2.1", i))
	}
	for _, line := range append(lines, more...) {
		rr, err := dns.NewRR(line)
		if err != nil {
			tb.Fatal(err)
		}
		key, _ := zone.KeyOf(rr.Header().Name)
		b.Put(key, [][]dns.RR{{rr}})
	}
	return single{b.Snapshot(7, nil)}
}

func (s single) Enclosing(string) Authority { return s }
func (s single) Origin() string             { return origin }
func (s single) Zone() *zone.Zone           { return s.zone }
func (s single) Update(*dns.Msg) int        { return dns.RcodeSuccess }

func (s single) Key(name string) (protocol.ZoneKey, []byte, bool) {
	return protocol.ZoneKey{Algorithm: "hmac-sha256", Update: true, Transfer: true}, []byte(secret), name == "key."
}

func (s single) Respond(msg *dns.Msg, q dns.Question, dnssec bool) (string, bool) {
	ours := func(k zone.Key) bool { return k.Within("test\x00") }
	key, _ := zone.KeyOf(q.Name)
	if !ours(key) {
		return "", false
	}
	return s.zone.Answer(msg, zone.Question{Name: q.Name, Key: key, Type: q.Qtype, DNSSEC: dnssec}, ours), true
}

func listen(t *testing.T, more ...string) (address string, secrets map[string]string) {
	s, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"), newSingle(t, more...))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s.Address().String(), map[string]string{"key.": base64.StdEncoding.EncodeToString([]byte(secret))}
}

func signed(m *dns.Msg) *dns.Msg { return m.SetTsig("key.", dns.HmacSHA256, fudge, time.Now().Unix()) }

func TestASystemWithoutBatchesAnswersOverUDP(t *testing.T) {
	s, err := listenOn(platform.Windows, netip.MustParseAddrPort("127.0.0.1:0"), newSingle(t))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if _, plain := s.batches.(oneByOne); !plain {
		t.Errorf("it reads through a %T", s.batches)
	}
	client := dns.Client{Timeout: time.Minute, TsigSecret: map[string]string{"key.": base64.StdEncoding.EncodeToString([]byte(secret))}}
	for query, records := range map[*dns.Msg]int{new(dns.Msg).SetQuestion("host1.test.", dns.TypeA): 1, signed(new(dns.Msg).SetUpdate(origin)): 0} {
		if answer, _, err := client.Exchange(query, s.Address().String()); err != nil || answer.Rcode != dns.RcodeSuccess || len(answer.Answer) != records {
			t.Errorf("%v gets %v (%v)", query.Question, answer, err)
		}
	}
}

func TestATransferSpansSignedMessages(t *testing.T) {
	address, secrets := listen(t)
	for query, want := range map[*dns.Msg]int{
		new(dns.Msg).SetAxfr(origin):                    hosts + 5,
		new(dns.Msg).SetIxfr(origin, 6, "ns.", "mail."): hosts + 5,
		new(dns.Msg).SetIxfr(origin, 7, "ns.", "mail."): 1,
	} {
		envelopes, err := (&dns.Transfer{TsigSecret: secrets, ReadTimeout: time.Minute}).In(signed(query), address)
		if err != nil {
			t.Fatal(err)
		}
		records, messages := 0, 0
		for e := range envelopes {
			if records, messages = records+len(e.RR), messages+1; e.Error != nil {
				t.Error(e.Error)
			}
		}
		if records != want || (messages > 1) != (want > 1) {
			t.Errorf("%v: %d records in %d messages", query.Question, records, messages)
		}
	}
}

// No message has room for two of these. They come first, in the middle and last.
func TestATransferOfLargeRecordsInARow(t *testing.T) {
	const parts = 155
	var large []string
	for _, name := range []string{"a1", "a2", "e1", "e2", "e3", "z1", "z2"} {
		large = append(large, name+".test. TXT"+strings.Repeat(" "+strings.Repeat("x", 255), parts))
	}
	address, secrets := listen(t, large...)
	envelopes, err := (&dns.Transfer{TsigSecret: secrets, ReadTimeout: time.Minute}).In(signed(new(dns.Msg).SetAxfr(origin)), address)
	if err != nil {
		t.Fatal(err)
	}
	records, whole := 0, 0
	for e := range envelopes {
		if records += len(e.RR); e.Error != nil {
			t.Error(e.Error)
		}
		for _, rr := range e.RR {
			if txt, ok := rr.(*dns.TXT); ok && len(txt.Txt) == parts {
				whole++
			}
		}
	}
	if records != hosts+5+len(large) || whole != len(large) {
		t.Errorf("%d records, of which %d are large", records, whole)
	}
}

func TestResponseCodes(t *testing.T) {
	address, secrets := listen(t)
	ask := func(name string) *dns.Msg { return new(dns.Msg).SetQuestion(name, dns.TypeA) }
	update := func(name string) *dns.Msg { return new(dns.Msg).SetUpdate(name) }
	for what, c := range map[string]struct {
		query       *dns.Msg
		rcode, tsig int
	}{
		"another zone":    {ask("other."), dns.RcodeRefused, 0},
		"no question":     {new(dns.Msg), dns.RcodeFormatError, 0},
		"two OPT records": {ask(origin).SetEdns0(512, false).SetEdns0(512, false), dns.RcodeFormatError, 0},
		"a notification":  {new(dns.Msg).SetNotify(origin), dns.RcodeNotImplemented, 0},
		"AXFR over UDP":   {signed(new(dns.Msg).SetAxfr(origin)), dns.RcodeNotImplemented, 0},
		"an update":       {signed(update(origin)), dns.RcodeSuccess, 0},
		"without a key":   {update(origin), dns.RcodeRefused, 0},
		"of no zone":      {signed(update("host1.test.")), dns.RcodeNotAuth, 0},
		"an old one":      {update(origin).SetTsig("key.", dns.HmacSHA256, fudge, time.Now().Unix()-3600), dns.RcodeNotAuth, dns.RcodeBadTime},
		"a weaker digest": {update(origin).SetTsig("key.", dns.HmacSHA1, fudge, time.Now().Unix()), dns.RcodeNotAuth, dns.RcodeBadKey},
	} {
		// The library gives an error for any NOTAUTH, and the answer too.
		answer, _, err := (&dns.Client{TsigSecret: secrets, Timeout: time.Minute}).Exchange(c.query, address)
		if answer == nil || answer.Rcode != c.rcode || err != nil && c.rcode != dns.RcodeNotAuth ||
			c.tsig != 0 && (answer.IsTsig() == nil || int(answer.IsTsig().Error) != c.tsig) {
			t.Errorf("%s: %v, %v", what, answer, err)
		}
	}
}

func FuzzRespond(f *testing.F) {
	for _, m := range []*dns.Msg{
		new(dns.Msg).SetQuestion("a.d.test.", dns.TypeA).SetEdns0(1232, true), new(dns.Msg).SetQuestion("a.c.test.", dns.TypeANY),
		signed(new(dns.Msg).SetUpdate(origin)),
	} {
		wire, _ := m.Pack()
		f.Add(wire)
	}
	x := exchange{Server: &Server{zones: newSingle(f)}}
	f.Fuzz(func(t *testing.T, wire []byte) {
		var answer dns.Msg
		if packed := x.respond(wire, nil); packed != nil && (answer.Unpack(packed) != nil || !answer.Response || answer.RecursionAvailable || len(packed) > 1232) {
			t.Errorf("%x", packed)
		}
	})
}

func BenchmarkRespond(b *testing.B) {
	x, room := exchange{Server: &Server{zones: newSingle(b)}}, make([]byte, dns.DefaultMsgSize)
	wire, _ := new(dns.Msg).SetQuestion("host77.test.", dns.TypeA).SetEdns0(1232, false).Pack()
	for b.Loop() {
		x.respond(wire, room)
	}
}

// recording keeps the update that it gets.
type recording struct {
	single
	records *[]dns.RR
}

func (r recording) Enclosing(string) Authority { return r }

func (r recording) Update(update *dns.Msg) int {
	*r.records = update.Ns
	return dns.RcodeSuccess
}

func TestAnUpdateArrivesAsItWasSigned(t *testing.T) {
	header := func(kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: "a.test.", Rrtype: kind, Class: dns.ClassINET}
	}
	update := new(dns.Msg).SetUpdate(origin)
	update.Compress, update.Ns = true, []dns.RR{
		&dns.RFC3597{Hdr: header(dns.TypeAMTRELAY), Rdata: "0a81cb00710f"}, &dns.RFC3597{Hdr: header(dns.TypeISDN), Rdata: "0131"},
		&dns.MX{Hdr: header(dns.TypeMX), Preference: 1, Mx: "a.test."},
	}
	wire, _, err := dns.TsigGenerate(signed(update), base64.StdEncoding.EncodeToString([]byte(secret)), "", false)
	if err != nil {
		t.Fatal(err)
	}
	var got []dns.RR
	x := exchange{Server: &Server{zones: recording{newSingle(t), &got}}}
	if x.respond(wire, nil); len(got) != 3 {
		t.Fatalf("the answer is %v", &x.reply)
	}
	for i, want := range []string{"0a81cb00710f", "0131", "00010161047465737400"} {
		if data, _ := zone.Pack(got[i]); fmt.Sprintf("%x", data) != want || got[i].Header().Rrtype != update.Ns[i].Header().Rrtype {
			t.Errorf("%v arrives as %v", update.Ns[i], got[i])
		}
	}
	// The library never sees the types, and the signature must still cover them.
	_, types := maskTypes(wire)
	wire[types[1]+1]++
	if x.respond(wire, nil); x.reply.Rcode != dns.RcodeNotAuth {
		t.Errorf("with another type, the answer is %v", &x.reply)
	}
}
