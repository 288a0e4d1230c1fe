package blockchain

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// What a managed network needs in order to trade entries with a guest, which is nobody's neighbour.

// Holders returns the entry that holds each key of the buckets, in no order.
func (l *Ledger) Holders(buckets ...string) (all []Entry) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, bucket := range buckets {
		for keyState := range l.core.KeyStates(bucket) {
			if holder := keyState.Holder(); holder != nil {
				all = append(all, holder.Entry)
			}
		}
	}
	return all
}

// Own returns this node's claims in the buckets and its tombstones, in no order, and its latest heartbeat or nil.
func (l *Ledger) Own(buckets ...string) (all []Entry, beat *protocol.Heartbeat) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, bucket := range buckets {
		for keyState := range l.core.KeyStates(bucket) {
			if own := keyState.Of(l.self); own != nil && (own.Deleted || own.Visible()) {
				all = append(all, own.Entry)
			}
		}
	}
	return all, l.core.OwnBeat()
}

// Merge takes some owners to be live, and then merges signed entries and passes them on to the neighbours.
func (l *Ledger) Merge(from peer.ID, live []peer.ID, entries []Entry) {
	l.do(func() {
		for _, owner := range live {
			l.core.Heard(owner)
		}
		for _, e := range entries {
			l.core.Import(from, e)
		}
	})
}

// ImportBeat passes an owner's heartbeat on to the neighbours, if it is signed and new.
func (l *Ledger) ImportBeat(beat protocol.Heartbeat) { l.do(func() { l.core.ImportBeat(beat) }) }
