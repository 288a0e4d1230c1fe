package reach

import (
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/discovery"
)

// A stock DHT server keeps the addresses in a record for a day, unless libp2p's
// identify has also listed them: then they go 15 minutes after the connection.
// So a node that has run for a while stops listing them, and its record lasts
// from round to round whatever becomes of the other members. Until then it
// refreshes the record itself, and if it stops it leaves no address to dial in vain.
//
// Servers also restart, and older ones forget sooner. Against that the members
// take turns, one in each refreshPeriod by the order of their IDs. They need not
// agree: a wrong clock, or a member that lets its turn pass, only leaves a period empty.
const (
	settleTime    = time.Hour
	refreshPeriod = 5 * time.Minute
	// ownPeriods is the most periods between two refreshes of a record that lasts
	// 15 minutes, and the fewest between two turns.
	ownPeriods = 2
)

// record is the state of the node's record under the lasting rendezvous.
type record struct {
	unlisted atomic.Bool            // identify leaves our addresses out
	stored   atomic.Pointer[stored] // nil until a server has taken it
	lost     atomic.Bool            // too few of its servers answer, so it takes a round to find others
}

// stored says where a record was last written, and with which addresses.
type stored struct {
	servers []peer.AddrInfo
	addrs   []ma.Multiaddr
}

// refreshRecord writes the record again between rounds, at a few handshakes a time.
func (r *Reach) refreshRecord() {
	for period := time.Now().Truncate(refreshPeriod); wake.Sleep(r.ctx, min(time.Until(period.Add(refreshPeriod)), refreshPeriod)); {
		period = time.Now().Round(refreshPeriod)
		last, addrs := r.record.stored.Load(), r.kademlia.Addrs()
		if last == nil || r.needsNoRounds() || !r.hasTurn(period) && sameAddrs(last.addrs, addrs) {
			continue
		}
		r.refreshes.Add(1)
		servers, enough := r.kademlia.Refresh(r.ctx, discovery.LastingRendezvous(r.token()), addrs, last.servers)
		// A round that has ended meanwhile knows better.
		if r.record.stored.CompareAndSwap(last, &stored{servers, addrs}) && !enough {
			r.record.lost.Store(true)
			r.changed.Raise()
		}
	}
}

func (r *Reach) hasTurn(period time.Time) bool {
	rank, turns := 0, ownPeriods
	if r.record.unlisted.Load() {
		rank, turns = r.addressBook.countLiveWhere(func(p peer.ID) bool { return p < r.id }), max(r.addressBook.countLive()+1, ownPeriods)
	}
	return period.Unix()/int64(refreshPeriod/time.Second)%int64(turns) == int64(rank)
}
