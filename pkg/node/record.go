package node

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// Every member stores each version of our record, so a host whose addresses
	// flap gets a burst of writes and then a trickle.
	recordEvery, recordBurst = 5 * time.Second, 12
	// In a network of more than fewMembers, writes are also recordSpacing apart
	// for each further member, so that the changes of a node that is joining share one.
	fewMembers, recordSpacing, widestSpacing = 8, 250 * time.Millisecond, 15 * time.Second
	// recordRetry follows a write that the ledger refused, as on a full disk.
	recordRetry = 5 * time.Second
)

// publish keeps this node's entry in the nodes bucket true.
func (n *Node) publish(ctx context.Context) {
	moved, stopMoved := n.reach.WatchLinks()
	defer stopMoved()
	changed, stopChanged := n.record.Watch()
	defer stopChanged()
	var (
		published blockchain.Data
		written   time.Time
		failing   bool
		writes    = rate.NewLimiter(rate.Every(recordEvery), recordBurst)
	)
	for {
		var retry <-chan time.Time
		if wait := time.Until(written.Add(n.spacing())); wait > 0 {
			retry = time.After(wait)
		} else if n.currentRecord() != published {
			if writes.Wait(ctx) != nil {
				return
			}
			published, written = n.currentRecord(), time.Now()
			_, err := n.ledger.Hold(protocol.NodesBucket, n.ID().String(), published)
			if err != nil {
				if !failing {
					n.config.Logger.Warn("cannot tell the members where this node is", zap.Error(err))
				}
				published, retry = "", time.After(recordRetry)
			}
			failing = err != nil
		}
		select {
		case <-moved:
		case <-changed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (n *Node) spacing() time.Duration {
	return min(time.Duration(len(n.ledger.LiveOwners())-fewMembers)*recordSpacing, widestSpacing)
}

func (n *Node) currentRecord() blockchain.Data {
	advert := n.reach.Advert()
	node := protocol.Node{Name: n.Name(), Addrs: reach.FormatAddrs(advert.Addrs), Relay: advert.Relay, VPN: n.vpn.Load(), Format: protocol.Format}
	record, _ := blockchain.Marshal(node) // plain types always encode
	return record
}
