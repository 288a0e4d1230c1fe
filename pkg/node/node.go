// Package node is one member of an EdgeVPN network: a libp2p host that finds
// the others and admits only those that hold the token, and a copy of the
// ledger that it keeps in step with theirs. The tunnel and the services run on
// top of it. Several nodes can share a process.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/replication"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/flowlog"
)

// KnownPeersFile is the file in a state slot that holds members' addresses.
const KnownPeersFile = reach.KnownPeersFile

// Node is one member of a network.
type Node struct {
	config     Config
	reach      *reach.Reach
	links      *link.Manager
	ledger     *blockchain.Ledger
	guard      *trust.Guard
	flows      *flowlog.Log // may be nil
	vpn        atomic.Bool
	groups     atomic.Pointer[[]netip.Addr]
	replicator atomic.Pointer[replication.Replicator] // nil until started
	plugged    atomic.Pointer[wire.Wire]              // likewise
	newLedger  bool                                   // it was empty when it was opened
	dns        atomic.Pointer[func() trust.DNS]       // nil until UseDNS
	lastNames  lastNames
	record     wake.Signal // something other than Reach has changed our record

	life     sync.Mutex // held while starting or closing
	closed   bool
	closeErr error
	attached []io.Closer        // see Attach
	cancel   context.CancelFunc // nil until started
	work     sync.WaitGroup
}

// Open opens the ledger and takes the port. The node answers and dials nobody
// until Start, and must be closed either way.
func Open(options ...Option) (*Node, error) {
	c, err := newConfig(options)
	if err != nil {
		return nil, err
	}
	policies, err := policy.Declared(c.Network.Buckets)
	if err != nil {
		return nil, err
	}
	maps.Copy(c.Policies, policies) // the network's word is final
	n := new(Node)
	c.Logger = withNames(c.Logger, n.NameOf)
	ledger := blockchain.Config{Key: c.Key, Network: c.Network.ID(), Mode: c.Ownership, Lease: c.Lease, Policies: c.Policies, Logger: c.Logger}
	ledger.WireLease, c.NativeOnly = c.wireLease(), c.Wire == nil
	n.config = c
	if c.State != nil {
		ledger.Path = c.State.Path(blockchain.StoreFile)
		// Known before the tunnel starts, so that a restart does not rewrite the record twice.
		n.vpn.Store(c.State.Role == state.RoleVPN)
	}
	if n.guard, err = trust.New(trust.Config{Options: c.Trust, Network: c.Network, Key: c.Key, Name: c.Name, State: c.State, Logger: c.Logger}); err != nil {
		return nil, err
	}
	if c.Workload != "" {
		if !n.Network().Managed() {
			return nil, fmt.Errorf("--login is of no use: %w", trust.ErrOpenNetwork)
		} else if c.Network.Guest {
			return nil, fmt.Errorf("--login is of no use: %w", trust.ErrGuest)
		} else if err := c.Workload.Check(); err != nil {
			return nil, fmt.Errorf("--login %.40q cannot work: %w", c.Workload, err)
		}
	}
	n.guard.Govern(&ledger)
	c.Network, c.Guard, c.Known, c.Inviters = n.guard.Token(), n.guard, n.guard.Knows, n.guard.Inviters()
	n.config.Network = c.Network
	n.arrangeForGuests(&c)
	if n.reach, err = reach.Open(c.Config); err != nil {
		return nil, err
	}
	n.links = n.reach.Links()
	if n.ledger, err = blockchain.Open(ledger); err != nil {
		return nil, errors.Join(err, n.reach.Close())
	}
	if err := n.openFlowLog(); err != nil {
		return nil, errors.Join(err, n.reach.Close(), n.ledger.Close())
	}
	n.newLedger = n.ledger.Index() == 0
	return n, nil
}

// Start joins the network, and then runs the network services in order. So it
// returns at once unless one of those blocks. The node closes when ctx ends.
func (n *Node) Start(ctx context.Context) error {
	running, err := n.start(ctx)
	if err != nil {
		return err
	}
	for _, service := range n.config.Services {
		if err := service(running, n.config, n, n.ledger); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) start(ctx context.Context) (context.Context, error) {
	n.life.Lock()
	defer n.life.Unlock()
	if n.closed {
		return nil, link.ErrClosed
	} else if n.cancel != nil {
		return nil, errors.New("the node has already been started")
	}
	running, cancel := context.WithCancel(ctx)
	detach := context.AfterFunc(ctx, func() { _ = n.Close() }) // a later Close returns the error
	n.cancel = func() { detach(); cancel() }

	n.guard.Start(n.ledger, n.links)
	roster := newMemberList(n)
	n.links.Movable(protocol.ReplicationProtocol)
	n.replicator.Store(replication.Start(replication.Config{Ledger: n.ledger, Network: n, Trusted: n.reach.Trusted, Replicates: n.replicatesWith, Logger: n.config.Logger}))
	n.startWire()
	if n.Network().Managed() && !n.IsGuest() {
		n.links.Handle(protocol.TokenProtocol, n.answerToken)
		n.serveExtracts(running)
	}
	if err := n.reach.Start(n.ledger.NoteAlive); err != nil {
		return nil, err
	}
	n.config.Logger.Info("node started", zap.String("name", n.Name()), zap.Stringer("id", n.ID()), zap.Int("port", n.reach.Socket().Port()))
	n.work.Go(func() { roster.follow(running) })
	n.work.Go(func() { n.publish(running) })
	n.work.Go(func() { n.logWarnings(running) })
	if n.IsGuest() {
		n.work.Go(func() { n.followExtracts(running) })
	} else if n.Network().Managed() {
		n.work.Go(func() { n.followToken(running) })
	}
	if n.config.Workload != "" {
		n.work.Go(func() { n.keepSignedIn(running) })
	}
	return running, nil
}

// Close leaves the network and closes the ledger. It may be called again.
func (n *Node) Close() error {
	n.life.Lock()
	defer n.life.Unlock()
	if n.closed {
		return n.closeErr
	}
	n.closed = true
	if n.cancel != nil {
		n.cancel()
		n.work.Wait()
		n.closeErr = n.closeAttached()
		n.announceStop()
		n.wire().Close()
		n.replicator.Load().Close()
	}
	n.closeErr = errors.Join(n.closeErr, n.reach.Close(), n.flows.Close(), n.guard.Close(), n.ledger.Close())
	return n.closeErr
}

// ID returns the node's peer ID.
func (n *Node) ID() peer.ID { return n.reach.Host().ID() }

// Name returns the node's name. In a managed network, an admin's word overrules the node's own.
func (n *Node) Name() string { return cmp.Or(n.guard.Terms(n.ID()).HostName, n.config.Name) }

// Network returns the token, which is a later one than the node was given once the admins have rotated it.
func (n *Node) Network() token.Network { return n.guard.Token() }

// Ledger returns the node's copy of the ledger. The error is always nil.
func (n *Node) Ledger() (*blockchain.Ledger, error) { return n.ledger, nil }

// Trust returns the guard that says who is a member, and what each may reach.
func (n *Node) Trust() *trust.Guard { return n.guard }

// Logger returns the node's logger.
func (n *Node) Logger() *zap.Logger { return n.config.Logger }

// State returns the node's state directory, or nil.
func (n *Node) State() *state.Dir { return n.config.State }

// Relaying returns whether the node relays for members, and the cap on that, or 0.
func (n *Node) Relaying() (on bool, bitsPerSecond int64) { return n.config.Relay, n.config.RelayRate }

// ListenAddrs returns the addresses that another node can take as its
// bootstrap peer: announced, mapped and local ones, with the peer ID.
func (n *Node) ListenAddrs() []string { return n.reach.ListenAddrs() }

// Netcheck tests UDP afresh against a few peers, which takes some seconds.
func (n *Node) Netcheck(ctx context.Context) (types.Netcheck, error) { return n.reach.Netcheck(ctx) }

// Readmit asks the functions of WithAdmission again about every connected
// member, and closes the connections of those that they now refuse.
func (n *Node) Readmit() { n.links.Readmit() }

// Connected returns the members to which there is a link now.
func (n *Node) Connected() (peers []peer.ID) {
	for _, l := range n.links.Links() {
		peers = append(peers, l.Peer)
	}
	return peers
}

// Counters returns how often each notable thing has happened, in the ledger too.
func (n *Node) Counters() map[string]uint64 {
	counters := n.reach.Counters()
	maps.Copy(counters, n.ledger.Counters())
	maps.Copy(counters, n.wire().Counters())
	if r := n.replicator.Load(); r != nil {
		maps.Copy(counters, r.Counters())
	}
	return counters
}
