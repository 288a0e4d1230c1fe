package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// extra is a member that writes and beats as a daemon does, but keeps no ledger: ten
// thousand ledgers would not fit into one machine. A node passes on what it says.
type extra struct {
	signer entry.Signer
	disk   replica.State // after its first writes
	gone   bool
}

// newExtra has a real core, in a world of its own, make a member's entries.
func (f *fleet) newExtra() *extra {
	apart := NewWorld(f.Rand.Uint64())
	apart.Now = f.Now
	n := f.member(apart)
	e := &extra{signer: n.Config.Signer, disk: n.Disk}
	f.extras = append(f.extras, e)
	return e
}

// relay delivers a message to a node that stays, as if its oldest neighbour had passed it on.
func relay(to *Node, m protocol.Sync) { to.receive(to.streams[0], m) }

func (e *extra) announce(to *Node) {
	var offers []protocol.Offer
	for _, keyState := range e.disk.KeyStates {
		offers = append(offers, protocol.Offer{Entry: protocol.Entry(keyState[0].Entry), Stamp: keyState[0].Stamp})
	}
	slices.SortFunc(offers, func(a, b protocol.Offer) int { return cmp.Compare(a.Stamp.Seq, b.Stamp.Seq) })
	relay(to, protocol.Sync{Push: &protocol.Push{Offers: offers}})
}

// beat sends heartbeats until the extra is gone.
func (f *fleet) beat(e *extra, to *Node) {
	if e.gone {
		return
	}
	beat := protocol.Heartbeat{Owner: e.signer.ID(), Counter: uint64(f.Wall().UnixMilli()), Lease: uint32(fleetLease / time.Second), Mode: uint8(merge.Enforce)}
	beat.Sig = e.signer.Sign(beat.SignedBytes(to.Config.Network))
	relay(to, protocol.Sync{Gossip: &protocol.Gossip{Beats: []protocol.Heartbeat{beat}}})
	f.After(fleetLease/3, func() { f.beat(e, to) })
}
