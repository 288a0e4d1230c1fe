// Package devices makes a node the gateway of WireGuard clients, such as phones.
//
// wireguard-go runs inside the process (wireguard.go), and trades packets with
// the tunnel, which routes and filters them. The gateway holds each device's
// address and name in the ledger (claims.go), and answers its DNS questions.
package devices

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/overlay"
	"github.com/mudler/edgevpn/pkg/vpn"
)

const (
	// MaxDevices is how many one gateway may have. The ledger lets a member hold 256 addresses.
	MaxDevices = 250

	stateFile    = "devices.json"
	stateVersion = 1

	// recheckInterval is how soon a failure is tried again, and the host's firewall is opened again after a reload.
	recheckInterval = 5 * time.Second
	// storeInterval is how often a device that keeps moving has its place stored.
	storeInterval = 10 * time.Minute
)

// stored is the state file.
type stored struct {
	Key     types.WireGuardKey `json:"private_key"` // the gateway's
	Port    uint16             `json:"port"`
	Devices []device           `json:"devices"`
}

// device is what the gateway remembers of one. It never has its private key.
type device struct {
	Name    string             `json:"name"`
	Key     types.WireGuardKey `json:"public_key"`
	Address netip.Addr         `json:"address"`
	Exit    types.PeerID       `json:"exit,omitempty"`
	// Found is the endpoint in its configuration, if that is a public one that the gateway found by itself.
	Found netip.AddrPort `json:"found,omitzero"`
	// Seen is where it was last heard from, so that a gateway that has restarted can call it.
	Seen netip.AddrPort `json:"seen,omitzero"`
}

// Service holds one node's devices. Until there is one, it has no socket and no wireguard-go.
type Service struct {
	node     *node.Node
	ledger   *blockchain.Ledger
	network  *overlay.Network
	log      *zap.Logger
	resolver atomic.Pointer[dns.Resolver]
	wake     chan struct{}
	stop     func()

	mu       sync.Mutex // guards the fields below
	stored   stored
	storedAt time.Time
	damaged  error // the state file is unreadable, and stays as it is
	claims   map[ledgerKey]*blockchain.Claim
	port     *port               // nil while it is closed
	exits    map[peer.ID]peer.ID // as the tunnel has them
	failure  error               // of the last reconcile
	closed   bool
	// firewallFailed says that the log has been told.
	firewallFailed bool
}

// Start takes up the devices that n had in its last run. They get no DNS answers before SetResolver.
func Start(n *node.Node, network *overlay.Network) (*Service, error) {
	s := &Service{
		node: n, ledger: node.PartsOf(n).Ledger, network: network, log: n.Logger(),
		claims: map[ledgerKey]*blockchain.Claim{}, wake: make(chan struct{}, 1),
	}
	var found bool
	if s.stored, found, s.damaged = state.Load[stored](n.State(), stateFile, stateVersion); s.damaged != nil && !errors.Is(s.damaged, state.ErrDamaged) {
		return nil, s.damaged
	}
	if s.reconcileLocked(true); (found || s.damaged != nil) && s.port == nil {
		s.openFirewall(0) // a crashed run may have left it open
	}
	s.stop = wake.Go(context.Background(), s.run)
	return s, nil
}

// SetResolver names who answers the devices' questions, in place of the last.
func (s *Service) SetResolver(r *dns.Resolver) { s.resolver.Store(r) }

func (s *Service) run(ctx context.Context) {
	entries, stopEntries := s.ledger.Watch(protocol.RoutesBucket)
	defer stopEntries()
	decisions, stopDecisions := s.node.Trust().Watch()
	defer stopDecisions()
	synced := s.ledger.Synced()
	var recheck <-chan time.Time
	for sweep, due := false, false; ; {
		s.mu.Lock()
		if s.reconcileLocked(sweep); due && s.port != nil {
			s.openFirewall(s.stored.Port)
			s.rememberPlacesLocked(storeInterval)
		}
		if recheck == nil && (len(s.stored.Devices) > 0 || s.failure != nil) {
			recheck = time.After(recheckInterval)
		}
		s.mu.Unlock()
		sweep, due = false, false
		select {
		case <-ctx.Done():
			return
		case <-synced: // if the store was lost, peers have only now told us what we held
			synced, sweep = nil, true
		case <-recheck:
			recheck, due = nil, true
		case <-entries:
		case <-decisions:
		case <-s.wake:
		}
	}
}

func (s *Service) id(d device) peer.ID { return protocol.DeviceID(s.node.ID(), d.Key[:]) }

func (s *Service) addresses(d device) []netip.Addr {
	return []netip.Addr{d.Address, protocol.DerivedAddress(s.node.Network().ID(), []byte(s.id(d)))}
}

// reconcileLocked brings WireGuard, the tunnel and the ledger in line with the
// devices that are members. With sweep it also gives up what earlier runs held.
func (s *Service) reconcileLocked(sweep bool) {
	members := slices.DeleteFunc(slices.Clone(s.stored.Devices), func(d device) bool { return s.node.Trust().AdmitDevice(s.id(d)) != nil })
	err := errors.Join(s.serveLocked(members), s.claimLocked(members, sweep && s.damaged == nil))
	if err != nil && s.failure == nil {
		s.log.Warn("cannot serve the WireGuard devices, and keeps trying", zap.Error(err))
	}
	s.failure = err
}

// serveLocked has just these devices pass. With none, it closes the port.
func (s *Service) serveLocked(members []device) (err error) {
	if len(members) == 0 {
		s.closePortLocked()
		return nil
	}
	if s.port == nil {
		if err := s.openPortLocked(s.stored.Port); err != nil {
			return err
		}
	}
	exits, peers := map[peer.ID]peer.ID{}, map[types.WireGuardKey]wireGuardPeer{}
	for _, d := range members {
		if exits[s.id(d)] = ""; s.offersExit(peer.ID(d.Exit)) {
			exits[s.id(d)] = peer.ID(d.Exit)
		}
		peers[d.Key] = wireGuardPeer{s.addresses(d), d.Seen}
	}
	if !maps.Equal(exits, s.exits) {
		s.exits = exits
		s.network.Tunnel.SetDevices(vpn.Devices{Port: s.port, Exits: exits})
	}
	return s.port.setPeers(peers)
}

func (s *Service) offersExit(id peer.ID) bool {
	if id == "" || !s.node.Trust().MayExit(id) {
		return false
	}
	var offer protocol.Routes
	record, live := s.ledger.Lookup(protocol.RoutesBucket, id.String())
	return live && record.Value.Unmarshal(&offer) == nil && offer.Exit
}

func (s *Service) saveLocked(next stored) error {
	if err := state.Save(s.node.State(), stateFile, stateVersion, next); err != nil {
		return fmt.Errorf("store the devices: %w: %w", blockchain.ErrStorage, err)
	}
	s.stored = next
	return nil
}

// rememberPlacesLocked stores where the devices are, if that has changed and was last done so long ago.
func (s *Service) rememberPlacesLocked(after time.Duration) {
	if time.Since(s.storedAt) < after {
		return
	}
	next, sessions := s.stored, s.port.sessions()
	next.Devices = slices.Clone(next.Devices)
	for i, d := range next.Devices {
		next.Devices[i].Seen = cmp.Or(sessions[d.Key].endpoint, d.Seen)
	}
	if !slices.Equal(next.Devices, s.stored.Devices) {
		s.storedAt = time.Now()
		_ = s.saveLocked(next) // without it, a device only takes longer to notice a restart
	}
}

// Close closes the port. The ledger keeps the devices' entries as it does the node's own.
func (s *Service) Close() error {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.port != nil {
		s.rememberPlacesLocked(0)
	}
	s.closePortLocked()
	for _, c := range s.claims {
		c.Stop()
	}
	return nil
}
