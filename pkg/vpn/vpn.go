// Package vpn is the data plane: it carries IP packets between the host's
// tunnel interface and the other members.
//
//	outbound.go  interface -> route -> cut to the path's size -> seal -> UDP
//	inbound.go   UDP -> open -> source check -> join -> interface
//	devices.go   to and from the WireGuard devices of which this node is the gateway
//	multicast.go to and from the members that have joined a group, which groups.go knows
//	relay.go     UDP -> check the envelope -> UDP
//	stream.go    in place of UDP where that is blocked, behind queue.go
//
// One worker (package poller) takes a batch the whole way, without allocating. It reads
// snapshots that others publish: the route table (routes.go), and each peer's
// outlet, which that peer's controller (control.go) keeps current by running
// handshakes (package session) and probing paths (package path).
package vpn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/node/udp"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/filter"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

// VPN is one node's end of the tunnel.
type VPN struct {
	config Config
	device *tun.Device // nil on a node that only relays
	ctx    context.Context
	cancel context.CancelFunc

	// Start sets these.
	node    *node.Node
	reach   *reach.Reach
	links   *link.Manager
	ledger  *blockchain.Ledger
	socket  *udp.Socket
	other   wire.Wire // to the peers that have no session
	network protocol.NetworkID
	log     *zap.Logger
	relay   relayService
	filter  *filter.Filter // nil where there can be no rules
	undo    []func()

	multicast *multicast // nil unless it is on

	routes   atomic.Pointer[routes]
	remotes  directory
	keys     keyTable
	place    reachability
	searches searches
	tracer   tracer
	watches  watches
	counters counters
	refusals *refusals
	sent     total
	received total
	lost     atomic.Bool // the interface has failed, and is not ours to make again

	sessions  atomic.Int32              // running controllers
	refusedAt atomic.Pointer[time.Time] // when one more was last refused
	backlog   atomic.Int64              // bytes that wait for any stream

	// The controllers share one outbound, and the streams a pool of inbounds.
	controlMu  sync.Mutex
	controlOut *outbound
	inbounds   sync.Pool

	addressMu sync.Mutex // guards the fields below, and orders changes of routes
	address   netip.Prefix
	derived   netip.Prefix // invalid where the host has no IPv6
	subnets   Subnets
	devices   deviceState
	spared    []platform.Spared
	machines  blockchain.Decoder[protocol.Machine]

	readdressed wake.Signal

	tasksMu sync.Mutex // orders tasks.Go before tasks.Wait
	tasks   sync.WaitGroup
	close   func() error
}

// Open creates the tunnel interface, or says why it cannot. No packet moves
// until Start.
func Open(opts ...Option) (*VPN, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	v := &VPN{config: config, other: wire.None(), refusals: newRefusals()}
	v.searches.entries = rate.NewLimiter(natEntriesPerSecond, natEntriesBurst)
	if config.Multicast {
		v.multicast = newMulticast()
	}
	if v.device, err = config.openDevice(); err != nil {
		return nil, err
	}
	if v.device != nil {
		v.config.InterfaceName = cmp.Or(v.device.Name, config.InterfaceName)
	}
	v.ctx, v.cancel = context.WithCancel(context.Background())
	v.close = sync.OnceValue(v.shutDown)
	v.routes.Store(&routes{})
	return v, nil
}

// Start joins the tunnel to a node that has started.
func (v *VPN) Start(n *node.Node) error {
	if v.node != nil || v.ctx.Err() != nil {
		return errors.New("the tunnel can be started only once")
	}
	ledger, err := n.Ledger()
	if err != nil {
		return err
	}
	v.node, v.ledger, v.network, v.log = n, ledger, n.Network().ID(), cmp.Or(v.config.Logger, n.Logger())
	parts := node.PartsOf(n)
	v.reach, v.links, v.other = parts.Reach, parts.Links, parts.Wire
	v.socket, v.relay = v.reach.Socket(), newRelayService(n.Relaying())
	v.startGuard()
	v.controlOut = v.newOutbound()
	v.inbounds.New = func() any { return v.newInbound() }

	buckets := []string{protocol.MachinesBucket}
	if v.multicast != nil {
		buckets = append(buckets, protocol.NodesBucket)
		v.spawn(v.followJoins)
	}
	changes, stopChanges := ledger.Watch(buckets...)
	moves, stopMoves := v.reach.WatchNetwork()
	if v.device != nil {
		v.attach()
	}
	v.refreshRoutes()
	stopReceiving := v.socket.Serve(func() udp.Receiver { return v.newInbound().receive })
	n.Handle(protocol.TunnelProtocol, v.accept)
	connections := &network.NotifyBundle{ConnectedF: v.connected}
	n.Host().Network().Notify(connections)
	v.undo = []func(){
		stopChanges, stopMoves, stopReceiving, v.other.Receive(v.receiveByWire),
		func() { n.Unhandle(protocol.TunnelProtocol) },
		func() { n.Host().Network().StopNotify(connections) },
	}
	v.spawn(func() { v.follow(changes, moves) })
	return nil
}

// attach gives the interface the address that comes from the node's key, and
// starts reading it.
func (v *VPN) attach() {
	if err := v.device.OffloadError; err != nil {
		v.log.Warn("the interface has no offloads; packets pass one by one, which is slower", zap.Error(err))
	}
	derived := netip.PrefixFrom(protocol.DerivedAddress(v.network, []byte(v.node.ID())), protocol.DerivedPrefix(v.network).Bits())
	v.addressMu.Lock()
	if err := v.device.SetAddresses(v.address, derived); err != nil {
		v.log.Info("the tunnel carries IPv4 only, since IPv6 is off on this host or --mtu is below 1280", zap.NamedError("cause", err))
	} else {
		v.derived = derived
	}
	v.addressMu.Unlock()
	if link := v.link(); link != nil {
		if err := link.Exposed(); err != nil {
			v.log.Warn(exposed, zap.Error(err))
		}
		rarely := &rate.Sometimes{First: 10, Interval: time.Minute}
		link.OnRepair(func(fault error) {
			rarely.Do(func() { v.log.Info("the tunnel interface has been repaired", zap.NamedError("cause", fault)) })
		})
	}
	onHost := v.config.InterfaceName != "" // or else the host sends nothing into the tunnel
	node.SetTunnel(v.node, v.config.InterfaceName, func(addr netip.Addr) bool {
		return onHost && (v.inTunnel(platform.This, addr) || v.tracer.isNested(addr))
	})
	v.device.ReadWith(v.socket.Poller())
	for _, queue := range v.device.Queues {
		v.spawn(func() {
			err := queue.Serve(v.newOutbound())
			if v.ctx.Err() == nil && !v.lost.Swap(true) {
				v.log.Error("the tunnel interface is gone; restart edgevpn to make it again", zap.Error(err))
			}
		})
	}
}

// link returns the host's side of the interface, or nil if the tunnel has none there.
func (v *VPN) link() platform.Link {
	if v.device == nil {
		return nil
	}
	return v.device.Link
}

// follow reacts to changes in the ledger and in the host's network.
func (v *VPN) follow(changes, moves <-chan struct{}) {
	for {
		select {
		case <-changes:
			v.refreshRoutes()
		case <-moves:
			v.moved()
			v.refreshRoutes()
		case <-v.ctx.Done():
			return
		}
	}
}

// SetAddress gives the interface this address in place of the last one. The
// zero Prefix means none. Claiming it in the ledger is the caller's business.
func (v *VPN) SetAddress(address netip.Prefix) error {
	if v.device == nil {
		return errors.New("a tunnel without an interface takes no address")
	}
	v.addressMu.Lock()
	defer v.addressMu.Unlock()
	if address == v.address {
		return nil
	}
	defer v.readdressed.Raise()
	defer v.publishRoutesLocked()
	if err := v.device.SetAddresses(address, v.derived); err != nil {
		if !errors.Is(err, platform.ErrAddressStays) {
			v.address = netip.Prefix{}
		}
		return fmt.Errorf("give %s the address %s: %w", v.config.InterfaceName, address, err)
	}
	v.address = address
	return nil
}

// Interface returns the interface's name, or "" if there is none.
func (v *VPN) Interface() string {
	if v.device == nil {
		return ""
	}
	return v.config.InterfaceName
}

// Addresses returns the node's overlay addresses, the claimed one first.
func (v *VPN) Addresses() []netip.Addr {
	var addrs []netip.Addr
	for _, own := range v.routes.Load().own {
		if own.IsValid() {
			addrs = append(addrs, own.Addr())
		}
	}
	return addrs
}

// spawn runs a task that Close waits for, unless Close has begun.
func (v *VPN) spawn(task func()) (started bool) {
	v.tasksMu.Lock()
	defer v.tasksMu.Unlock()
	if v.ctx.Err() != nil {
		return false
	}
	v.tasks.Go(task)
	return true
}

// Close tells the peers, removes the interface and waits for the tunnel's
// goroutines. It comes before the node's Close, and may be called again.
func (v *VPN) Close() error { return v.close() }

func (v *VPN) shutDown() (err error) {
	v.tasksMu.Lock()
	v.cancel()
	v.tasksMu.Unlock()
	for _, undo := range v.undo {
		undo()
	}
	if v.device != nil {
		err = v.device.Close()
	}
	v.tasks.Wait()
	return err
}
