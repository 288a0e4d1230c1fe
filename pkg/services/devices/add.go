package devices

import (
	"cmp"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	// memberPatience is how long Add waits for a member to store the entries.
	memberPatience = 3 * time.Second
	// routerPatience is how long it waits for the router's answer, without which the device would get a useless endpoint for good.
	routerPatience = 20 * time.Second
)

// The kinds of refusal, for errors.Is.
var (
	ErrInvalid  = errors.New("cannot add that device")
	ErrNoDevice = errors.New("this node has no such device")
	errClosed   = errors.New("the node is stopping")
)

// NewKey returns a new private key.
func NewKey() (key types.WireGuardKey) {
	_, _ = rand.Read(key[:]) // it never fails
	key[0], key[31] = key[0]&248, key[31]&127|64
	return key
}

// PublicKey returns the public half of a private key.
func PublicKey(private types.WireGuardKey) types.WireGuardKey {
	key, _ := ecdh.X25519().NewPrivateKey(private[:]) // any 32 bytes are one
	return types.WireGuardKey(key.PublicKey().Bytes())
}

// checkKey refuses the few points with which no handshake can succeed.
func checkKey(key types.WireGuardKey) error {
	private := NewKey()
	ours, _ := ecdh.X25519().NewPrivateKey(private[:])
	theirs, _ := ecdh.X25519().NewPublicKey(key[:])
	if _, err := ours.ECDH(theirs); err != nil {
		return errors.New("that is no usable public key: give the one that the device shows")
	}
	return nil
}

func (s *Service) bareName(typed string) string { return s.node.Trust().Policy().BareName(typed) }

// Add makes this node the gateway of a device, and returns what to tell the device.
func (s *Service) Add(ctx context.Context, request types.NewDevice) (types.DeviceConfig, error) {
	d := device{Name: s.bareName(request.Name), Key: request.PublicKey}
	given, err := parseEndpoint(request.Endpoint)
	if err = cmp.Or(protocol.CheckHostLabel(d.Name), checkKey(d.Key), err); err != nil {
		return types.DeviceConfig{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if request.Exit || request.ExitNode != "" {
		if d.Exit, err = s.chooseExit(request.ExitNode); err != nil {
			return types.DeviceConfig{}, err
		}
	}
	p, err := s.add(&d, given.port)
	if err != nil {
		return types.DeviceConfig{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, memberPatience)
	defer cancel()
	_ = s.ledger.Flush(waiting) // the members hear of it later, if not now
	if given.host == "" {
		asking, cancel := context.WithTimeout(ctx, routerPatience)
		defer cancel()
		wake.Wait(asking, p.asked)
	}
	s.network.Names.Refresh()

	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil { // nobody has the configuration
		return types.DeviceConfig{}, errors.Join(err, s.removeLocked(d.Name))
	}
	return s.configureLocked(d, given, *p.mapped.Load()), nil
}

// add gives d an address, stores it, and lets it in. After an error nothing has changed.
func (s *Service) add(d *device, wantedPort uint16) (_ *port, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, next := s.stored, s.stored
	// A revoked device gives way to its successor.
	next.Devices = slices.DeleteFunc(slices.Clone(next.Devices), func(old device) bool {
		return old.Name == d.Name && errors.Is(s.node.Trust().AdmitDevice(s.id(old)), trust.ErrDeviceRevoked)
	})
	if err := s.checkLocked(*d, next.Devices); err != nil {
		return nil, err
	}
	if d.Address, err = s.network.PickAddress(s.id(*d), func(a netip.Addr) bool {
		return slices.ContainsFunc(next.Devices, func(other device) bool { return other.Address == a })
	}); err != nil {
		return nil, err
	}
	if err = s.openForLocked(next.Devices, wantedPort); err == nil {
		next.Key, next.Port, next.Devices = s.stored.Key, s.stored.Port, append(next.Devices, *d)
		err = s.saveLocked(next)
	}
	if err != nil {
		s.stored = before
	} else if s.reconcileLocked(false); s.failure != nil {
		err = errors.Join(s.failure, s.saveLocked(before))
	}
	if err != nil {
		s.reconcileLocked(false)
		return nil, err
	}
	wake.Up(s.wake)
	return s.port, nil
}

// openForLocked opens the port for a new device. Only the first is free to choose one.
func (s *Service) openForLocked(others []device, wanted uint16) error {
	switch {
	case s.port != nil:
		return nil
	case len(others) > 0:
		return s.openPortLocked(s.stored.Port)
	}
	s.stored.Key = cmp.Or(s.stored.Key, NewKey())
	return s.openPortLocked(cmp.Or(wanted, s.stored.Port, DefaultPort), DefaultPort, DefaultPort+1, DefaultPort+2, 0)
}

func (s *Service) checkLocked(d device, others []device) error {
	guard := s.node.Trust()
	namesake := slices.ContainsFunc(others, func(other device) bool { return other.Name == d.Name })
	twin := slices.IndexFunc(others, func(other device) bool { return other.Key == d.Key })
	_, isHost := s.network.Names.Directory().FindHost(d.Name)
	grantee := guard.Policy().Grants.Owners[policy.LedgerKey{Bucket: protocol.NamesBucket, Key: d.Name}]
	switch {
	case s.closed:
		return errClosed
	case s.damaged != nil:
		return fmt.Errorf("%w: restore it from a backup or delete it, and restart the node", s.damaged)
	case !guard.MayBeGateway(s.node.ID()):
		return fmt.Errorf("the policy does not let this node be a gateway: have an admin list it under grants.gateways, as in `%s: [phones]`",
			cmp.Or(s.network.Names.Directory().HostName(s.node.ID()), "NAME"))
	case guard.AdmitDevice(s.id(d)) != nil:
		return errors.New("an admin has revoked the device with that key, for good: give it a new key")
	case namesake:
		return fmt.Errorf("this node has a device called %s, whose key cannot be shown again: run `edgevpn device remove %[1]s` first, or choose another name", d.Name)
	case twin >= 0:
		return fmt.Errorf("the device %s has that key: each needs its own", others[twin].Name)
	case d.Key == PublicKey(s.stored.Key):
		return errors.New("that is the gateway's public key: give the device's own")
	case isHost, s.holder(s.nameKey(d)) != "", grantee != "" && grantee != s.id(d):
		return fmt.Errorf("%s.%s is taken: choose another name", d.Name, protocol.Domain)
	case len(others) >= MaxDevices:
		return fmt.Errorf("a gateway may have %d devices: remove one, or add this one on another member", MaxDevices)
	}
	return nil
}

// chooseExit returns the exit with that name. Without one it is the one that this node is or uses, or else the only one.
func (s *Service) chooseExit(name string) (types.PeerID, error) {
	if name = strings.TrimSpace(name); name != "" {
		id, err := s.node.AwaitMember(name)
		if routes.NamesSeveral(name) && (err != nil || len(strings.Fields(name)) == 1) { // whoever calls itself auto
			err = fmt.Errorf("a device has one exit, so %.64q will not do: name a member, or give --exit alone for the one that this node uses now", name)
		} else if err == nil && !s.offersExit(id) {
			err = fmt.Errorf("%.64q is offline or offers no exit: run it with --advertise-exit, or name another", name)
		}
		return types.PeerID(id), err
	}
	var offered []peer.ID
	routing := s.network.Routes.Status()
	for _, exit := range routing.Exits {
		if exit.State != types.RouteAvailable {
			return exit.ID, nil
		}
		offered = append(offered, peer.ID(exit.ID))
	}
	switch {
	case routing.ExitNode != "":
		return "", fmt.Errorf("this node's exit %.64q is not available: try again once it is, or name another with --exit-node", routing.ExitNode)
	case len(offered) == 0:
		return "", errors.New("no member offers an exit: run this node or another with --advertise-exit")
	case len(offered) > 1 || !s.node.Trust().IsDefaultExit(offered[0]):
		return "", fmt.Errorf("this node uses no exit: name the device's with --exit-node, from %s", s.describe(offered))
	}
	return types.PeerID(offered[0]), nil
}

// Remove takes a device off the network at once, and frees its address and its name.
func (s *Service) Remove(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.removeLocked(name)
}

func (s *Service) removeLocked(word string) error {
	if s.closed {
		return errClosed
	}
	name, next := s.bareName(word), s.stored
	next.Devices = slices.DeleteFunc(slices.Clone(next.Devices), func(d device) bool { return d.Name == name || s.id(d).String() == word })
	if len(next.Devices) == len(s.stored.Devices) {
		if gateway, isDevice := protocol.GatewayOf(s.holder(ledgerKey{bucket: protocol.NamesBucket, key: name})); isDevice {
			return fmt.Errorf("%w: run this on the gateway of %s, which is %s", ErrNoDevice, name, s.describe([]peer.ID{gateway}))
		}
		return fmt.Errorf("%w as %.64q: `edgevpn device list` shows them", ErrNoDevice, word)
	}
	// A full disk must not keep a lost phone on the network.
	err := s.saveLocked(next)
	s.stored = next
	if s.reconcileLocked(false); err != nil {
		return fmt.Errorf("the device is shut out, but a restart would bring it back: %w", err)
	}
	s.network.Names.Refresh()
	return nil
}
