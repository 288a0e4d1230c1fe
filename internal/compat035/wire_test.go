package compat035_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const notes = "notes"

func TestBothSidesSeeEachOtherInEveryMode(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		ours   blockchain.Mode
		theirs string
	}{
		{blockchain.Observe, "off"}, {blockchain.Observe, "observe"}, {blockchain.Observe, "enforce"},
		{blockchain.Enforce, "observe"}, {blockchain.Enforce, "enforce"}, {blockchain.Off, "off"},
	} {
		t.Run(c.ours.String()+" with "+c.theirs, func(t *testing.T) {
			m := newMixed(t)
			a, b := m.native("a", c.ours, "10.1.0.1"), m.native("b", c.ours, "10.1.0.2")
			ledger := nodetest.Ledger(b)
			ledger.Add(notes, map[string]any{"ours": "first", "doomed": "yes"})
			old := m.old(standin.Config{Mode: c.theirs}, "10.1.0.3", a) // b learns from a where it is
			old.Put(notes, "theirs", "first")
			for address, n := range map[string]*node.Node{"10.1.0.1": a, "10.1.0.2": b} {
				m.waitOwner(n, "10.1.0.3", old.ID())
				m.waitSeen(old, address, n)
			}
			m.wait("values to cross", func() bool {
				if old.Get(notes, "theirs") == "" { // with ownership off, a higher block drops a write; 0.35's API then repeats it
					old.Put(notes, "theirs", "first")
				}
				return valueAt(b, notes, "theirs") == `"first"` && old.Get(notes, "ours") == `"first"` && old.Get(notes, "doomed") != ""
			})

			// Each side changes or deletes what the other wrote. 0.35's API repeats a write until it reads it back.
			ledger.Add(notes, map[string]any{"theirs": "second"})
			m.wait("our change to cross", func() bool { return old.Get(notes, "theirs") == `"second"` })
			m.wait("their changes to cross", func() bool {
				old.Put(notes, "ours", "second")
				old.Delete(notes, "doomed")
				return valueAt(b, notes, "ours") == `"second"` && valueAt(b, notes, "doomed") == ""
			})
			if err := errors.Join(ledger.Delete(notes, "theirs"), ledger.Release(protocol.MachinesBucket, "10.1.0.2")); err != nil {
				t.Fatal(err)
			}
			m.wait("our deletions to cross", func() bool { return old.Get(notes, "theirs")+old.Get(protocol.MachinesBucket, "10.1.0.2") == "" })

			m.waitBlocks(a, 4)
			if got := valueAt(a, notes, "ours") + valueAt(a, notes, "theirs") + valueAt(a, notes, "doomed"); got != `"second"` {
				t.Errorf("an echo has undone a change: the values are %s", got)
			}
			if !isMember(a, old.ID()) || node.PartsOf(a).Wire.Carries(b.ID()) || old.Get(protocol.NodesBucket, a.ID().String()) != "" {
				t.Errorf("members are %+v, and the 0.35 peer holds %+v", a.Members(), old.Block())
			}
			block := old.Block()
			if block.Hash != block.Checksum() {
				t.Errorf("the hash of %+v is wrong", block)
			}
			if strings.Contains(text(block), `"Sig"`) != (c.theirs != "off") {
				t.Errorf("a peer in mode %s was answered with %s", c.theirs, text(block))
			}
			if c.ours != blockchain.Off && slices.Contains(inTheWay(b), old.ID()) != (c.theirs == "off") {
				t.Errorf("the rollout is %+v", node.PartsOf(b).Wire.Rollout())
			}
		})
	}
}

func TestAllThreeOldModesAtOnce(t *testing.T) {
	m := newMixed(t)
	a := m.native("a", blockchain.Observe, "10.1.0.1")
	olds := map[string]*standin.Node{}
	for address, mode := range map[string]string{"10.1.0.2": "off", "10.1.0.3": "observe", "10.1.0.4": "enforce"} {
		olds[address] = m.old(standin.Config{Mode: mode}, address, a)
	}
	for address, old := range olds {
		m.waitOwner(a, address, old.ID())
		m.waitSeen(old, "10.1.0.1", a)
	}
	m.wait("the signing peers to meet through us", func() bool { return olds["10.1.0.4"].Live(olds["10.1.0.3"].ID()) })
	m.wait("the unsigned peer alone to be in the way", func() bool { return slices.Equal(inTheWay(a), []peer.ID{olds["10.1.0.2"].ID()}) })
	if counted := nodetest.Ledger(a).Summary().Observed[olds["10.1.0.2"].ID().String()]; counted == 0 {
		t.Error("its entries were not counted")
	}
}

func TestHeartbeatsOutlastManyWindows(t *testing.T) {
	m := newMixed(t)
	m.Token.OTP.Crypto.Interval = 1
	const lease = 4 * time.Second
	a := m.native("a", blockchain.Enforce, "10.1.0.1", node.WithWire(compat035.New(compat035.Settings{Lease: lease})))
	relay := m.native("relay", blockchain.Enforce, "")
	old := m.old(standin.Config{Mode: "enforce", Window: lease}, "10.1.0.2", a, relay)
	m.wait("seven routers", func() bool { return old.Routers.Load() >= 7 })
	m.waitSeen(old, "10.1.0.1", a)
	m.waitBlocks(a, 1)
	if old.Live(relay.ID()) {
		t.Error("a node with no entries sent heartbeats, and could stall the peers' DHCP")
	}
}

func TestCostsNothingAmongNativeNodes(t *testing.T) {
	m := newMixed(t)
	a, b := m.native("a", blockchain.Enforce, "10.1.0.1"), m.native("b", blockchain.Enforce, "10.1.0.2")
	m.waitOwner(a, "10.1.0.2", b.ID())
	node.PartsOf(b).Wire.Receive(func(peer.ID, []byte) { t.Error("a member got in by the old wire") })
	s, err := a.Host().NewStream(t.Context(), b.ID(), "/edgevpn/0.1")
	if err == nil {
		_, _ = s.Write([]byte("packet"))
		_, err = io.ReadAll(s)
	}
	if !errors.Is(err, network.ErrReset) {
		t.Errorf("a member's stream on the old wire: %v", err)
	}
	if counters := node.PartsOf(a).Wire.Counters(); len(counters) > 0 || node.PartsOf(a).Wire.Rollout() != nil || slices.Contains(nodetest.Ledger(a).Buckets(), protocol.HealthcheckBucket) {
		t.Errorf("the wire has been at work: %v, buckets %v", counters, nodetest.Ledger(a).Buckets())
	}
}

func TestEnforceRefusesUnsignedEntriesAndNamesTheirSender(t *testing.T) {
	m := newMixed(t)
	a := m.native("a", blockchain.Enforce, "10.1.0.1")
	old := m.old(standin.Config{Mode: "off"}, "10.1.0.2", a)
	old.Put(notes, "key", "value")
	m.wait("the warning", func() bool { return warns(a, "legacy-unsigned", old.ID().String()) })
	m.waitBlocks(a, 2)
	if ownerAt(a, "10.1.0.2") != "" || valueAt(a, notes, "key") != "" || a.Counters()["legacy_unsigned_refused"] == 0 {
		t.Errorf("the ledger holds %v", nodetest.Ledger(a).CurrentData())
	}
	if r := node.PartsOf(a).Wire.Rollout(); r.SafeToEnforce || !slices.Equal(inTheWay(a), []peer.ID{old.ID()}) {
		t.Errorf("the rollout is %+v", r)
	}
}

func TestTheWireCannotWeakenEnforce(t *testing.T) {
	m := newMixed(t)
	a, b := m.native("a", blockchain.Enforce, ""), m.native("b", blockchain.Enforce, "")
	const address = "10.1.0.1"
	before := machine(a.ID(), address)
	claim := m.hold(a, protocol.MachinesBucket, address, before)
	liar := m.old(standin.Config{Mode: "enforce"}, "10.1.0.9", a, b)
	m.waitSeen(liar, address, a)
	m.wait("the claim to settle", func() bool {
		records := nodetest.Ledger(b).Why(protocol.MachinesBucket, address).Records
		return claim.State() == blockchain.ClaimEstablished && len(records) > 0 && records[0].Standing == "established"
	})
	earlier, after := liar.Block().Storage[protocol.MachinesBucket][address], before
	after.Hostname = "renamed"
	m.hold(a, protocol.MachinesBucket, address, after)
	m.wait("the update", func() bool { return valueAt(b, protocol.MachinesBucket, address) == text(after) })

	theft := standin.Entry{Value: text(machine(liar.ID(), address))}
	forged := earlier
	forged.Value, forged.Version = theft.Value, earlier.Version+uint64(time.Minute)
	for name, e := range map[string]standin.Entry{
		"a bare claim":     theft,
		"a bare rollback":  {Value: earlier.Value},
		"a signed claim":   liar.Sign(protocol.MachinesBucket, address, theft),
		"a claim as a":     liar.Sign(protocol.MachinesBucket, address, standin.Entry{Value: earlier.Value}),
		"a tombstone":      liar.Sign(protocol.MachinesBucket, address, standin.Entry{Deleted: true}),
		"a replay":         earlier,
		"a forged version": forged,
	} {
		// The marker shows that the block has been through the merge.
		marker := liar.Sign(notes, name, standin.Entry{Value: "1"})
		m.wait(name+" to arrive", func() bool {
			liar.Publish(standin.Block{Index: 1 << 29, Storage: standin.Storage{protocol.MachinesBucket: {address: e}, notes: {name: marker}}})
			<-time.After(50 * time.Millisecond)
			return valueAt(a, notes, name) != "" && valueAt(b, notes, name) != ""
		})
		for _, n := range []*node.Node{a, b} {
			if got := valueAt(n, protocol.MachinesBucket, address); got != text(after) || warns(n, "address-conflict", "") {
				t.Errorf("after %s, %s holds %s and warns %v", name, n.Name(), got, n.Warnings())
			}
		}
	}

	var bomb bytes.Buffer
	packer := gzip.NewWriter(&bomb)
	_, _ = packer.Write(bytes.Repeat([]byte(" "), 9<<20))
	_, _ = packer.Write([]byte("{}"))
	_ = packer.Close()
	liar.PublishText(bomb.Bytes())
	liar.PublishText([]byte("no gzip"))
	m.wait("both to be refused", func() bool { return a.Counters()["legacy_messages_refused"] == 2 })
	m.waitBlocks(a, 1)
}

func TestAnotherTokenGetsNothing(t *testing.T) {
	m := newMixed(t)
	a := m.native("a", blockchain.Observe, "10.1.0.1")
	node.PartsOf(a).Wire.Receive(func(peer.ID, []byte) { t.Error("a stranger's packet was delivered") })
	m.Token.OTP.Crypto.Key = "it knows the topic, as any neighbour of a 0.35 peer does"
	stranger := m.old(standin.Config{Mode: "off"}, "10.1.0.2", a)
	m.wait("its messages to be refused", func() bool { return a.Counters()["legacy_messages_refused"] > 0 })
	_ = stranger.SendPacket(a.ID(), []byte("packet")) // the counter tells
	m.wait("its stream to be refused", func() bool { return a.Counters()["legacy_streams_refused"] > 0 })
	if len(a.Members()) > 0 || a.Counters()["legacy_blocks_sent"] > 0 || node.PartsOf(a).Links.HasExempt() {
		t.Errorf("members %v, counters %v", a.Members(), node.PartsOf(a).Wire.Counters())
	}
}

func TestOutbidsAReapersTombstone(t *testing.T) {
	m := newMixed(t)
	a := m.native("a", blockchain.Enforce, "10.1.0.1")
	old := m.old(standin.Config{Mode: "enforce"}, "10.1.0.2")
	old.Put(protocol.MachinesBucket, "10.1.0.1", machine(a.ID(), "10.1.0.1"))
	old.Delete(protocol.MachinesBucket, "10.1.0.1")
	m.connect(old, a)
	m.waitSeen(old, "10.1.0.1", a)
}

// Whoever enforces makes the heir of a throwaway identity wait, be it the heir itself or a 0.35 peer.
func TestAnHeirWaitsOutTheLeaseAndIsToldHowLong(t *testing.T) {
	t.Parallel()
	for ours, theirs := range map[blockchain.Mode]string{blockchain.Observe: "enforce", blockchain.Enforce: "observe"} {
		t.Run(ours.String()+" with "+theirs, func(t *testing.T) {
			m := newMixed(t)
			const address, lease = "10.1.0.1", 10 * time.Second
			c := standin.Config{Mode: theirs, Window: lease}
			witness, former := m.old(c, "10.1.0.2"), m.old(c, address)
			if err := former.Host.Connect(t.Context(), peer.AddrInfo{ID: witness.ID(), Addrs: witness.Host.Addrs()}); err != nil {
				t.Fatal(err)
			}
			m.wait("the former claim", func() bool { return witness.PeerAt(protocol.MachinesBucket, address) == former.ID() })
			_ = former.Close()

			heir := m.native("heir", ours, address, node.WithOwnershipTTL(lease))
			m.connect(witness, heir)
			m.wait("the warning", func() bool { return warns(heir, "address-waiting", "in about") })
			m.waitSeen(witness, address, heir)
			m.waitOwner(heir, address, heir.ID())
			m.wait("the warning to go", func() bool { return !warns(heir, "address-waiting", "") })
		})
	}
}
