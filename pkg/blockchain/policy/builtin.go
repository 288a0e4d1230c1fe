package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// HealthcheckTTL is how long a healthcheck entry lasts, and so the lease of
	// an owner that sends no other heartbeat. It is EdgeVPN 0.35's.
	HealthcheckTTL = 480 * time.Second

	// maxNodeSize leaves room for about a hundred addresses.
	maxNodeSize = 8 << 10
)

// Builtin returns the rows that every member of a network has.
func Builtin(network protocol.NetworkID) Registry {
	return Registry{
		protocol.MachinesBucket: leased(OwnerInValue, 256, checkMachine(protocol.DerivedPrefix(network))),
		protocol.NodesBucket:    leased(OwnerIsKey, 1, checkNode),
		protocol.NamesBucket:    leased(OwnerInValue, 4096, checkName),
		protocol.DNSBucket:      leased(nil, 4096, checkDNS),
		protocol.ServicesBucket: leased(OwnerInValue, 4096, checkOffer),
		protocol.FilesBucket:    leased(OwnerInValue, 4096, checkOffer),
		protocol.UsersBucket:    leased(OwnerIsKey, 1, checkUser),
		protocol.EgressBucket:   leased(OwnerIsKey, 1, nil),
		protocol.RoutesBucket:   leased(OwnerIsKey, 1, checkRoutes),

		protocol.ZonesBucket:       zones(),
		protocol.ZoneRecordsBucket: zoneRecords(),

		// The heartbeats of EdgeVPN 0.35. Ours are gossip, and never become entries.
		protocol.HealthcheckBucket: {Owned: true, OwnerOf: OwnerIsKey, Expiry: Absolute, TTL: HealthcheckTTL, Reclaimable: true},

		// EdgeVPN 0.35 leaves these open, and so must its peers.
		"dhcp": {}, protocol.TrustZoneBucket: {}, protocol.TrustKeysBucket: {},
	}
}

// KeepHosts makes the address and the name of each member's tunnel wait for that
// member. Further addresses, which state no subnet, and the labels of published
// names still go with the lease.
func (r Registry) KeepHosts() {
	machines, names := r[protocol.MachinesBucket], r[protocol.NamesBucket]
	machines.Keep = func(value entry.Data) bool {
		var machine protocol.Machine
		return value.Unmarshal(&machine) == nil && machine.Subnet != ""
	}
	names.Keep = func(value entry.Data) bool {
		var name protocol.Name
		return value.Unmarshal(&name) == nil && !name.Published
	}
	// Only a member that an admin has made a gateway can write these.
	machines.KeepAll, names.KeepAll = isDevice, isDevice
	r[protocol.MachinesBucket], r[protocol.NamesBucket] = machines, names
}

// leased is a bucket whose keys belong to their owner for as long as it lives.
func leased(ownerOf func(string, entry.Data) string, maxEntries int, validate func(string, entry.Data) error) Bucket {
	return Bucket{Owned: true, OwnerOf: ownerOf, Expiry: Liveness, Reclaimable: true, Validate: validate, MaxEntries: maxEntries}
}

// OwnerIsKey is OwnerOf for a bucket whose keys are peer IDs.
func OwnerIsKey(key string, _ entry.Data) string { return key }

// OwnerInValue is OwnerOf for a bucket whose values have a PeerID field.
func OwnerInValue(_ string, value entry.Data) string {
	var v struct{ PeerID string }
	if value.Unmarshal(&v) != nil {
		return ""
	}
	return v.PeerID
}

func checkMachine(derived netip.Prefix) func(string, entry.Data) error {
	return func(key string, value entry.Data) error {
		address, err := netip.ParseAddr(key)
		if err != nil || address.Unmap().WithZone("").String() != key {
			return errors.New("the key must be an IP address in its usual form, such as 10.1.0.1")
		}
		if address.IsUnspecified() || address.IsLoopback() || address.IsMulticast() {
			return errors.New("the key must be an address that one host can have")
		}
		if derived.Contains(address) {
			return fmt.Errorf("addresses in %s follow from members' keys and cannot be claimed", derived)
		}
		var machine protocol.Machine
		if value.Unmarshal(&machine) != nil || machine.Address != key {
			return errors.New("the value must be an object whose Address repeats the key")
		}
		return nil
	}
}

func checkNode(_ string, value entry.Data) error {
	if len(value) > maxNodeSize || value.Unmarshal(&protocol.Node{}) != nil {
		return fmt.Errorf("the value must describe a node in at most %d bytes", maxNodeSize)
	}
	return nil
}

func checkRoutes(_ string, value entry.Data) error {
	var routes protocol.Routes
	if value.Unmarshal(&routes) != nil {
		return errors.New("the value must be an object whose Subnets lists networks such as 192.168.1.0/24")
	}
	return routes.Check()
}

func checkName(key string, _ entry.Data) error { return protocol.CheckHostLabel(key) }

func checkDNS(key string, value entry.Data) error {
	if err := protocol.CheckDNSKey(key); err != nil {
		return err
	}
	return protocol.CheckDNSValue(string(value))
}

// checkOffer stops a service or file from showing up in lists under another's name.
func checkOffer(key string, value entry.Data) error {
	var offer struct{ Name string }
	if value.Unmarshal(&offer) != nil || offer.Name != key {
		return errors.New("the value must be an object whose Name repeats the key")
	}
	return nil
}

func checkUser(key string, value entry.Data) error {
	if OwnerInValue(key, value) != key {
		return errors.New("the value must be an object whose PeerID repeats the key")
	}
	return nil
}

// zones is the row for DNS zones, which outlast their owners' absence.
func zones() Bucket { return Bucket{Owned: true, Strict: true, Validate: CheckZone, MaxEntries: 256} }

// zoneRecords is the row for their record sets. Whose entries count is for the
// zone's readers to decide, so no verdict here depends on the order of arrival.
func zoneRecords() Bucket {
	return Bucket{Owned: true, Strict: true, Uncontested: true, Validate: checkRecordSet, OwnerOf: func(key string, _ entry.Data) string {
		parsed, _ := protocol.ParseRecordSetKey(key) // a bad key names no owner
		return parsed.Writer
	}}
}

// CheckZone reports what keeps a value from describing a zone.
func CheckZone(key string, value entry.Data) error {
	var zone protocol.Zone
	if value.Unmarshal(&zone) != nil || zone.ID == "" {
		return errors.New("the value must describe a zone; use `edgevpn zone create`")
	}
	if max(len(zone.Writers), len(zone.Servers)) > protocol.MaxZoneMembers || len(zone.Keys) > protocol.MaxZoneKeys {
		return fmt.Errorf("a zone can have %d writers, as many servers, and %d keys", protocol.MaxZoneMembers, protocol.MaxZoneKeys)
	}
	return protocol.CheckZoneName(key)
}

func checkRecordSet(key string, _ entry.Data) error {
	_, err := protocol.ParseRecordSetKey(key)
	return err
}
