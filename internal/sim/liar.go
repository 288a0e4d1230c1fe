package sim

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// liar is a member that holds the token and misbehaves. It runs a real
// replica, tampers with what that says, and adds messages of its own.
type liar struct {
	*Node
	run *run

	offers []protocol.Offer // all that it has overheard
	beats  []protocol.Heartbeat
	seq    uint64

	// Its habits, each of which holds for the whole run.
	withholdsBeats, withholdsPushes, inflatesVectors, garblesTrees, stalls, hidesTombstones bool
}

func (r *run) corrupt(n *Node) *liar {
	habit := func() bool { return r.scenario == stormy && r.Rand.IntN(3) == 0 }
	l := &liar{
		Node: n, run: r,
		withholdsBeats: habit(), withholdsPushes: habit(), inflatesVectors: habit(), garblesTrees: habit(), stalls: habit(),
		hidesTombstones: habit() || r.scenario == absences && r.Rand.IntN(2) == 0,
	}
	n.Name, n.Config.Lease = "liar-"+n.Name, allowedLease(l.someLease())
	n.Hear, n.Say = l.overhear, l.tamper
	return l
}

func (l *liar) overhear(m protocol.Sync) {
	switch {
	case m.Push != nil:
		l.offers = append(l.offers, m.Push.Offers...)
	case m.Answer != nil:
		l.offers = append(l.offers, m.Answer.Offers...)
	case m.Gossip != nil && !l.run.history.healed:
		l.beats = append(l.beats, m.Gossip.Beats...)
	}
}

func (l *liar) tamper(m *protocol.Sync) (send bool) {
	if tombstone := func(o protocol.Offer) bool { return o.Deleted }; l.hidesTombstones && m.Push != nil {
		m.Push.Offers = slices.DeleteFunc(m.Push.Offers, tombstone)
	} else if l.hidesTombstones && m.Answer != nil {
		m.Answer.Offers = slices.DeleteFunc(m.Answer.Offers, tombstone)
	}
	switch {
	case m.Gossip != nil && l.withholdsBeats:
		own := &protocol.Gossip{}
		for _, beat := range m.Gossip.Beats {
			if beat.Owner == l.ID {
				own.Beats = append(own.Beats, beat)
			}
		}
		m.Gossip = own
	case m.Push != nil:
		return !l.withholdsPushes
	case m.Answer != nil && l.stalls:
		return false
	case m.Answer != nil:
		for i := range m.Answer.Vector {
			if l.inflatesVectors {
				m.Answer.Vector[i].Last += pick(l.world, []uint64{1, 50, math.MaxUint64 / 2})
			}
		}
		for i := range m.Answer.Branches {
			if l.garblesTrees {
				m.Answer.Branches[i] = protocol.Branch{Children: make([]protocol.Hash, 16)}
				m.Answer.Branches[i].Children[l.world.Rand.IntN(16)][0] = 1
			}
		}
	}
	return true
}

// lie tells one.
func (l *liar) lie() {
	lies := []func(){
		l.forge, l.bindVictim, l.misspell, l.trespass, l.replay, l.replay, l.replayBeats, l.steal, l.fakePartition,
		l.pin, l.equivocate, l.falseTombstone, l.multiply, l.falseClock, l.forgeBeat, l.changeLease, l.garble,
	}
	switch l.run.scenario {
	case forgetful:
		lies = []func(){l.replay}
	case flood:
		lies = []func(){l.fill, l.multiply, l.besiege}
	case absences:
		lies = []func(){l.fakePartition, l.fakePartition, l.steal, l.falseTombstone, l.falseTombstone, l.multiply, l.replay, l.replayBeats, l.changeLease}
	default:
	}
	if len(l.streams) > 0 {
		pick(l.world, lies)()
	}
}

// entry returns a signed claim or write, dated some time from now.
func (l *liar) entry(as entry.Signer, name entry.Name, dated time.Duration) entry.Entry {
	at := l.world.Wall().Add(dated)
	return entry.Entry{
		Bucket: name.Bucket, Key: name.Key, Value: l.run.value(name, as.ID()), Version: uint64(at.UnixNano()), UpdatedAt: at.Unix(),
	}.SignedBy(as)
}

func (l *liar) ownEntry(name entry.Name) entry.Entry { return l.entry(l.Config.Signer, name, 0) }

// push sends entries to some neighbour, with the same word on each.
func (l *liar) push(what string, hint protocol.Hint, entries ...entry.Entry) {
	var offers []protocol.Offer
	for _, e := range entries {
		offers = append(offers, protocol.Offer{Entry: protocol.Entry(e), Hint: hint})
	}
	l.offer(what, offers...)
}

func (l *liar) offer(what string, offers ...protocol.Offer) {
	if len(l.streams) == 0 {
		return
	}
	to := pick(l.world, l.Neighbours())
	l.world.tracef("%s %s, to %s, on %s", l.Name, what, to.Name, entry.Entry(offers[0].Entry).Name())
	l.Send(to, protocol.Sync{Push: &protocol.Push{Offers: offers}})
}

func (l *liar) someHint() protocol.Hint {
	return pick(l.world, []protocol.Hint{"", protocol.HintSettled, protocol.HintRival, protocol.HintReaps, protocol.HintWithdraws})
}

func (l *liar) victim() *honest { return pick(l.world, l.run.honest) }

// forge writes or deletes in a victim's name, with its own signature or with none.
func (l *liar) forge() {
	e := l.ownEntry(l.run.someName())
	e.Owner = l.victim().ID
	if e.Value = l.run.value(e.Name(), e.Owner); l.world.Rand.IntN(2) == 0 {
		e.Value, e.Deleted = "", true
	}
	e.Sig = pick(l.world, [][]byte{nil, l.Config.Signer.Sign(e.SignedBytes())})
	l.push("forges", l.someHint(), e)
}

// bindVictim signs an address that points at a victim.
func (l *liar) bindVictim() {
	e := l.ownEntry(keyIn(protocol.MachinesBucket, l.world.Rand.IntN(2*keysPerBucket)))
	e.Value = l.run.value(e.Name(), l.victim().ID)
	l.push("binds a victim", l.someHint(), e.SignedBy(l.Config.Signer))
}

// misspell claims an address under another spelling.
func (l *liar) misspell() {
	l.push("misspells an address", "", l.ownEntry(misspelt(l.world.Rand.IntN(keysPerBucket))))
}

func misspelt(i int) entry.Name {
	name := keyIn(protocol.MachinesBucket, i)
	name.Key = "::ffff:" + name.Key
	return name
}

func (l *liar) trespass() { l.push("trespasses", "", l.ownEntry(keyIn(forbidden, 0))) }

func (l *liar) replay() {
	for range min(len(l.offers), 8) {
		o := pick(l.world, l.offers)
		o.Hint = l.someHint()
		l.offer("replays", o)
	}
}

func (l *liar) replayBeats() {
	g := &protocol.Gossip{}
	for range min(len(l.beats), 8) {
		g.Beats = append(g.Beats, pick(l.world, l.beats))
	}
	l.world.tracef("%s replays heartbeats", l.Name)
	l.Send(pick(l.world, l.Neighbours()), protocol.Sync{Gossip: g})
}

// steal claims a key with a version that is backdated, or as high as it dares.
func (l *liar) steal() {
	dated := pick(l.world, []time.Duration{-10 * day, -time.Minute, 0, 30 * time.Minute})
	l.push("steals", "", l.entry(l.Config.Signer, l.run.someName(), dated))
}

// fakePartition says that its claim was established in another part of the network.
func (l *liar) fakePartition() {
	l.push("fakes a partition", protocol.HintSettled, l.entry(l.Config.Signer, l.run.someName(), -time.Minute))
}

// pin writes a version that nobody could ever pass.
func (l *liar) pin() {
	e := l.ownEntry(l.run.someName())
	e.Version = pick(l.world, []uint64{e.Version + uint64(20*365*day), math.MaxInt64, math.MaxUint64})
	l.push("pins", "", e.SignedBy(l.Config.Signer))
}

// equivocate sends two events under one sequence number.
func (l *liar) equivocate() {
	l.seq++
	name := l.run.someName()
	for _, name := range []entry.Name{name, pick(l.world, []entry.Name{name, l.run.someName()})} {
		e := entry.Event{Entry: l.ownEntry(name), Stamp: &protocol.Stamp{Epoch: 1, Seq: l.seq}}
		e.Stamp.Sig = l.Config.Signer.Sign(e.StampBytes(l.Config.Network))
		l.offer("equivocates", protocol.Offer{Entry: protocol.Entry(e.Entry), Stamp: e.Stamp})
	}
}

func (l *liar) falseTombstone() {
	e := l.tombstone(l.run.someName())
	l.push("deletes", l.someHint(), e)
}

func (l *liar) tombstone(name entry.Name) entry.Entry {
	e := l.ownEntry(name)
	e.Value, e.Deleted = "", true
	return e.SignedBy(l.Config.Signer)
}

// multiply makes new identities, which beat once and claim a key.
func (l *liar) multiply() {
	name := pick(l.world, []entry.Name{keyIn(protocol.MachinesBucket, l.world.Rand.IntN(keysPerBucket)), keyIn(locks, 0)})
	for range 3 {
		l.push("multiplies", l.someHint(), l.entry(l.sybil(), name, -time.Minute))
	}
}

// besiege has many identities vouch for their claims to one key, or withdraw them.
func (l *liar) besiege() {
	name, deleted := keyIn(deeds, keysPerBucket), l.world.Rand.IntN(2) == 0
	var entries []entry.Entry
	for range crowdedKey + 6 {
		sybil := l.world.NewSigner()
		e := l.entry(sybil, name, -time.Hour)
		if deleted {
			e.Value, e.Deleted = "", true
		}
		entries = append(entries, e.SignedBy(sybil))
	}
	l.push("besieges", protocol.HintSettled, entries...)
}

// someLease returns any lease that is allowed, short ones more often, or one that is not.
func (l *liar) someLease() uint32 {
	least, most := replica.MinLease.Seconds(), replica.MaxLease.Seconds()
	between := least * math.Pow(most/least, l.world.Rand.Float64())
	return uint32(pick(l.world, []float64{least, least, between, between, most, 0, math.MaxUint32}))
}

func (l *liar) changeLease() {
	l.Config.Lease = allowedLease(l.someLease())
	l.world.tracef("%s takes a lease of %s", l.Name, l.Config.Lease)
	_ = l.Step(func() error { l.Core.SetLease(l.Config.Lease); return nil })
}

// forgeBeat says that a victim is alive, and for how long.
func (l *liar) forgeBeat() {
	beat := l.heartbeat(l.Config.Signer, l.victim().ID, math.MaxInt64)
	l.Send(pick(l.world, l.Neighbours()), beat)
}

// heartbeat returns a message with a heartbeat of owner, whoever signs it.
func (l *liar) heartbeat(signer entry.Signer, owner peer.ID, counter uint64) protocol.Sync {
	beat := protocol.Heartbeat{Owner: owner, Counter: counter, Lease: l.someLease(), Mode: uint8(l.Config.Mode)}
	beat.Sig = signer.Sign(beat.SignedBytes(l.Config.Network))
	return protocol.Sync{Gossip: &protocol.Gossip{Beats: []protocol.Heartbeat{beat}}}
}

// garble signs a value that is not JSON, or sends an entry under a stamp that its owner did not sign.
func (l *liar) garble() {
	if len(l.offers) > 0 && l.world.Rand.IntN(2) == 0 {
		if o := pick(l.world, l.offers); o.Stamp != nil {
			o.Stamp = &protocol.Stamp{Epoch: o.Stamp.Epoch, Seq: o.Stamp.Seq + 1000, Sig: o.Stamp.Sig}
			l.offer("forges a stamp", o)
		}
		return
	}
	e := l.ownEntry(keyIn(notes, l.world.Rand.IntN(keysPerBucket)))
	e.Value = "{"
	l.push("garbles", "", e.SignedBy(l.Config.Signer))
}

func (l *liar) sybil() entry.Signer {
	sybil := l.world.NewSigner()
	beat := l.heartbeat(sybil, sybil.ID(), 1)
	for _, to := range l.Neighbours() {
		l.Send(to, beat)
	}
	return sybil
}

// fill writes more than one owner may, under its own identity or a new one.
func (l *liar) fill() {
	as := pick(l.world, []entry.Signer{l.Config.Signer, l.sybil(), l.sybil()})
	var entries []entry.Entry
	for range l.Config.Limits.Owner.Entries + 10 {
		l.seq++
		entries = append(entries, l.entry(as, keyIn("junk", int(l.seq)), 0))
	}
	l.push("fills the ledger", "", entries...)
}

func (l *liar) falseClock() {
	l.run.setClock(l.Node, pick(l.world, []time.Duration{0, -5 * day, 30 * 365 * day}))
}
