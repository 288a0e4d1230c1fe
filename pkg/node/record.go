package node

import (
	"context"
	"reflect"
	"slices"
	"strings"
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
	// A reachable node that only changes its relays leaves that many spacings. In a
	// new network each does so several times, as the links to its neighbours come up.
	relaySpacings = 4
	// recordRetry follows a write that the ledger refused, as on a full disk.
	recordRetry = 5 * time.Second
)

// publish keeps this node's entry in the nodes bucket true.
func (n *Node) publish(ctx context.Context) {
	moved, stopMoved := n.reach.WatchLinks()
	defer stopMoved()
	changed, stopChanged := n.record.Watch()
	defer stopChanged()
	renamed, stopRenamed := n.guard.Watch()
	defer stopRenamed()
	var (
		published *protocol.Node
		written   time.Time
		failing   bool
		writes    = rate.NewLimiter(rate.Every(recordEvery), recordBurst)
	)
	for {
		var retry <-chan time.Time
		if record := n.currentRecord(); !reflect.DeepEqual(record, published) {
			if wait := time.Until(written.Add(spacing(len(n.ledger.LiveOwners()), n.unlessWithheld(published), record))); wait > 0 {
				retry = time.After(wait)
			} else if writes.Wait(ctx) != nil {
				return
			} else {
				written = time.Now()
				if published = n.writeRecord(failing); published == nil {
					retry = time.After(recordRetry)
				}
				failing = published == nil
			}
		}
		select {
		case <-moved:
		case <-changed:
		case <-renamed:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

// writeRecord returns what it has written, or nil.
func (n *Node) writeRecord(quietly bool) *protocol.Node {
	record := n.currentRecord()
	value, _ := blockchain.Marshal(record) // plain types always encode
	_, err := n.ledger.Hold(protocol.NodesBucket, n.ID().String(), value)
	if err == nil {
		return record
	}
	if !quietly {
		n.config.Logger.Warn("cannot tell the members where this node is", zap.Error(err))
	}
	return nil
}

// spacing returns the least time between two versions of a record. The first may be nil.
func spacing(members int, before, after *protocol.Node) time.Duration {
	wait := min(time.Duration(members-fewMembers)*recordSpacing, widestSpacing)
	if before != nil && before.Relay && slices.ContainsFunc(before.Addrs, isCircuit) && reflect.DeepEqual(withoutCircuits(*before), withoutCircuits(*after)) {
		return relaySpacings * wait
	}
	return wait
}

func isCircuit(addr string) bool { return strings.HasSuffix(addr, "/p2p-circuit") }

func withoutCircuits(record protocol.Node) protocol.Node {
	record.Addrs = slices.DeleteFunc(slices.Clone(record.Addrs), isCircuit)
	return record
}

func (n *Node) currentRecord() *protocol.Node {
	advert := n.reach.Advert()
	addrs := n.guard.Advertisable(reach.FormatAddrs(advert.Addrs), advert.Relay)
	record := &protocol.Node{Name: n.Name(), Addrs: addrs, Relay: advert.Relay, VPN: n.vpn.Load(), Format: protocol.Format}
	if groups := n.groups.Load(); groups != nil {
		record.Groups = *groups
	}
	return record
}

// unlessWithheld returns nil for a record that guests are not shown, so that the next does not wait for long.
func (n *Node) unlessWithheld(record *protocol.Node) *protocol.Node {
	if record == nil || len(n.guard.Advertisable(record.Addrs, record.Relay)) < len(record.Addrs) {
		return nil
	}
	return record
}
