// Package address claims a node's overlay address in the ledger and keeps it on
// the tunnel for as long as the claim stands and the host's own networks allow.
//
// The address is either fixed by the user, or automatic: hashed from the node's
// key into a subnet, moved on a collision, and remembered across restarts.
package address

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/internal/choice"
)

const (
	stateFile    = "address.json"
	stateVersion = 1

	// listenFirst is how long a new node waits to learn which addresses and
	// subnet the members use, before it assumes that it is alone.
	listenFirst = time.Second
	// retryAfter is the pause after the ledger or the kernel refused a change.
	retryAfter = time.Second
)

// Device is the tunnel that carries the address.
type Device interface {
	// SetAddress replaces the last address; the zero Prefix means none.
	SetAddress(netip.Prefix) error
	Interface() string
}

// Config says which address to claim. The zero value takes an automatic
// address in the members' subnet.
type Config struct {
	// Fixed is the one address to claim, with its prefix length.
	Fixed netip.Prefix
	// Subnet is where an automatic address comes from. If its host bits are
	// set, that address is taken if it is free.
	Subnet netip.Prefix
	// Inherited stands in for the remembered address until there is one.
	Inherited netip.Prefix
	// Resolvers are those of the host's that are members, or behind one. The tunnel leaves out all others.
	Resolvers []netip.Addr
	// Version is the program's version, as other members see it.
	Version string
	// LANs lists the host's other networks. The default is HostLANs, with the
	// host's resolvers and the node's bootstrap peers.
	LANs func(tunnel string) (LANs, error)
}

// Service holds one node's address.
type Service struct {
	node   *node.Node
	ledger *blockchain.Ledger
	device Device
	config Config
	log    *zap.Logger

	// Start, and after it the run goroutine, own the fields of this group.
	claim      *blockchain.Claim // nil while there is nothing to claim
	claimed    netip.Prefix      // what claim is for
	withheld   bool              // what claim's value says
	hostname   string            // likewise
	judge      choice.Judge
	onTrial    netip.Addr          // the last that was picked, until its claim has settled
	vacated    map[netip.Addr]bool // the picked addresses that turned out to be recent members'
	remembered netip.Prefix        // what the state file says
	listening  bool                // a new node is still waiting to hear of members
	networks   LANs                // from Config.LANs; nil when they need to be read again
	needs      *needs              // nil unless the device is the host's
	lans       LANs                // both together
	unsure     bool                // the device has refused the last change, and may have lost the old address
	machines   blockchain.Decoder[protocol.Machine]

	imposed atomic.Pointer[netip.Prefix] // by SetSubnet; never nil
	wake    chan struct{}
	view    atomic.Pointer[view]
	changed chan struct{}
	stop    context.CancelFunc
	done    sync.WaitGroup
}

// view is the service's state as other goroutines see it.
type view struct {
	address  netip.Prefix // on the device
	subnet   netip.Prefix // of the claim, even if that is not on the device
	lans     LANs
	warnings []health.Warning
}

// Start claims an address for n, which is started, and gives up any other that
// its identity held before. A fixed or remembered address that is not known to
// be taken is on the device when Start returns.
func Start(n *node.Node, d Device, c Config) (*Service, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	ledger, err := n.Ledger()
	if err != nil {
		return nil, err
	}
	host, onHost := d.(hostDevice)
	if onHost = onHost && c.LANs == nil; c.LANs == nil {
		c.LANs = HostLANs
	}
	s := &Service{
		node: n, ledger: ledger, device: d, config: c, log: n.Logger(),
		vacated: map[netip.Addr]bool{}, changed: make(chan struct{}, 1), wake: make(chan struct{}, 1),
	}
	s.imposed.Store(&netip.Prefix{})
	s.view.Store(&view{})
	s.remembered, _, err = state.Load[netip.Prefix](n.State(), stateFile, stateVersion)
	if errors.Is(err, state.ErrDamaged) {
		s.log.Warn("the remembered address is unreadable", zap.Error(err))
	} else if err != nil {
		return nil, err
	}

	// Both watches begin before the first look, so that no change is missed.
	entries, stopEntries := ledger.Watch(machines)
	links, stopLinks := node.PartsOf(n).Reach.WatchNetwork()
	ctx, cancel := context.WithCancel(context.Background())
	s.stop = func() { cancel(); stopEntries(); stopLinks() }

	if onHost {
		s.needs = &needs{
			device: host, resolvers: platform.OpenResolvers(d.Interface()), inTunnel: c.Resolvers,
			bootstrap: node.PartsOf(n).Reach.BootstrapEndpoints, trials: map[netip.Addr]trial{},
		}
	}
	first := s.firstChoice()
	s.listening = !first.IsValid()
	err = errors.Join(s.releaseAllBut(first), s.hold(first))
	if err == nil {
		err = s.settle(ctx)
	}
	if errors.Is(err, blockchain.ErrStorage) {
		wake.Up(s.wake) // a full disk is a warning: the node works without this address
	} else if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.done.Go(func() { s.run(ctx, entries, links) })
	return s, nil
}

func (c Config) check() error {
	if c.Fixed.IsValid() {
		// A program that sets its own routes may do without a subnet.
		if a := c.Fixed.Addr(); a.IsGlobalUnicast() && c.Fixed.Bits() >= a.BitLen()-1 {
			return nil
		} else if err := CheckAddress(c.Fixed); err != nil {
			return fmt.Errorf("address %s: %w", c.Fixed, err)
		}
	} else if c.Subnet.IsValid() {
		if err := CheckSubnet(c.Subnet); err != nil {
			return fmt.Errorf("subnet %s: %w", c.Subnet, err)
		}
	}
	return nil
}

func (s *Service) run(ctx context.Context, entries, links <-chan struct{}) {
	synced := s.ledger.Synced()
	alone := time.After(listenFirst)
	var retry, reread <-chan time.Time
	if s.needs != nil {
		reread = time.Tick(needsInterval)
	}
	for {
		var claim <-chan struct{}
		if s.claim != nil {
			claim = s.claim.Changed()
		}
		var err error
		select {
		case <-ctx.Done():
			return
		case <-synced:
			// If the store was lost, peers have only now told us what we held.
			synced = nil
			if _, due := s.former(s.readMembers()); !due {
				err = s.releaseAllBut(s.claimed)
			}
		case <-alone:
			s.listening, s.networks = false, nil
		case <-links:
			s.networks = nil
		case <-reread:
			if !s.needs.read() && len(s.needs.due(s.claimed.Masked())) == 0 {
				continue
			}
		case <-entries:
		case <-s.wake:
		case <-claim:
		case <-s.judge.Again():
		case <-retry:
		}
		if err = errors.Join(err, s.settle(ctx)); err != nil && ctx.Err() == nil {
			s.publish(s.Address(), []health.Warning{{Code: "address-failed", Message: "cannot set the address, and keeps trying: " + err.Error()}})
			retry = time.After(retryAfter)
		}
	}
}

// Address returns the address that is on the device, or the zero Prefix.
func (s *Service) Address() netip.Prefix { return s.view.Load().address }

// Ready returns an error while no address is on the device.
func (s *Service) Ready() error {
	if !s.Address().IsValid() {
		return errors.New("the node has no address yet: if that lasts, `edgevpn status` says why")
	}
	return nil
}

// Subnet returns the subnet that is on the device, if no network of the host's
// shares it, or else the zero Prefix.
func (s *Service) Subnet() netip.Prefix {
	v := s.view.Load()
	if !v.address.IsValid() || len(v.lans.overlapping(v.subnet).networks()) > 0 {
		return netip.Prefix{}
	}
	return v.subnet
}

// SetSubnet moves an automatic address into the subnet that the network has
// decided on, whatever Config says. The zero Prefix leaves the choice to the
// node again. A fixed address stays.
func (s *Service) SetSubnet(subnet netip.Prefix) error {
	if err := (Config{Subnet: subnet}).check(); err != nil {
		return err
	}
	s.imposed.Store(new(subnet.Masked()))
	wake.Up(s.wake)
	return nil
}

// Changed signals, to one reader, that Address, Subnet or OnLAN may have changed.
func (s *Service) Changed() <-chan struct{} { return s.changed }

// OnLAN reports whether the host sends packets for a to a network of its own,
// so that they cannot reach a member with that address.
func (s *Service) OnLAN(a netip.Addr) bool {
	v := s.view.Load()
	for _, l := range v.lans {
		if l.Prefix.Contains(a) && (!l.Routed || v.subnet.Contains(a) && l.Prefix.Bits() >= v.subnet.Bits()) {
			return true
		}
	}
	return false
}

// Warnings lists what is wrong with the address. A claim that is refused or in
// conflict is among the ledger's warnings instead.
func (s *Service) Warnings() []health.Warning { return s.view.Load().warnings }

// Close stops the service. The ledger keeps the claim for the node's lease, so
// that a restart finds the address waiting.
func (s *Service) Close() error {
	s.stop()
	s.done.Wait()
	if s.needs != nil {
		s.needs.resolvers.Close()
	}
	if s.claim != nil {
		s.claim.Stop()
	}
	return nil
}
