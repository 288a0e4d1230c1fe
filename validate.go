package edgevpn

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/internal/secret"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/vpn"
)

const (
	maxDNSCacheSize = 100_000
	minRelayRate    = 100e3
)

// invalid is the error for a setting's value. fix completes "give ...".
func invalid(flag string, value any, fix string) error {
	return fmt.Errorf("--%s %q is not valid: give %s", flag, fmt.Sprint(value), fix)
}

// Validate returns the first setting that is wrong, unsafe or at odds with
// another. It reads nothing of the host. [Start] and [Daemon.Reconfigure] call it.
func (c Config) Validate() error {
	c = c.WithDefaults()
	_, dnsErr := c.DNS.Resolver()
	_, zonesErr := normalizeZones(c.Zones)
	_, apiErr := c.API.Endpoints()
	return cmp.Or(c.validateMode(), c.Address.validate(), c.Tunnel.validate(), c.Network.validate(), c.Ledger.validate(),
		c.Access.validate(), c.Egress.validate(), c.validateRoutes(), c.Gateway.Check(), dnsErr, zonesErr, apiErr)
}

func (c Config) validateMode() error {
	switch {
	case c.Token.RoomName == "" && c.Token.OTP.Crypto.Key == "":
		return errors.New("there is no token: set Config.Token to what token.Parse returns")
	case c.Mode < Kernel || c.Mode > Client:
		return fmt.Errorf("there is no mode %d: give Kernel, Userspace, Relay or Client", c.Mode)
	case c.Mode != Userspace && (c.Gateway.Proxy.IsValid() || len(c.Gateway.Forwards) > 0):
		return errors.New("--userspace-proxy and --userspace-forward are for a node without an interface: add --userspace, or leave them out")
	case c.Mode != Kernel && c.Tunnel.Multicast:
		return errors.New("--multicast needs an interface, which a node with --userspace or without an address lacks: leave one of them out")
	case c.Compat035.Off && c.Compat035.LedgerState != "":
		return errors.New("--ledger-state is not read with --compat-035=false: leave one of them out")
	case !c.Mode.hasAddress() && (c.Address != Address{} || !reflect.ValueOf(c.Routes).IsZero()):
		return errors.New("an address and routes need a tunnel: give the mode Kernel or Userspace, or leave them out")
	}
	return nil
}

func (c Config) validateRoutes() error {
	for _, subnet := range c.Routes.Offer.Subnets {
		if err := protocol.CheckRoute(subnet); err != nil {
			return fmt.Errorf("--advertise-routes %s: %w", c.Routes.Real.Text(subnet), err)
		}
	}
	return c.Routes.Check(c.Mode == Kernel)
}

func (a Address) validate() error {
	if err := address.CheckSubnet(a.Subnet); a.Subnet.IsValid() && err != nil {
		return invalid("subnet", a.Subnet, fmt.Sprintf("a subnet such as 10.1.0.0/24 (%v)", err))
	}
	if !a.Fixed.IsValid() {
		return nil
	}
	if a.Subnet.IsValid() && a.Fixed.Masked() != a.Subnet.Masked() {
		return fmt.Errorf("--address %s and --subnet %s disagree: give only one of them", a.Fixed, a.Subnet)
	}
	if err := address.CheckAddress(a.Fixed); err != nil {
		return invalid("address", a.Fixed, fmt.Sprintf("an address such as 10.1.0.1/24 (%v)", err))
	}
	return nil
}

func (t Tunnel) validate() error {
	switch {
	case !vpn.ValidInterfaceName(t.Interface):
		return invalid("interface", t.Interface, "1 to 15 characters without spaces, slashes, colons or percent signs, such as "+vpn.DefaultInterface)
	case t.MTU < vpn.MinMTU || t.MTU > vpn.MaxMTU:
		return invalid("mtu", t.MTU, fmt.Sprintf("a number from %d to %d", vpn.MinMTU, vpn.MaxMTU))
	case t.RekeyInterval < vpn.MinRekeyInterval:
		return invalid("rekey-interval", t.RekeyInterval, fmt.Sprintf("%v or more", vpn.MinRekeyInterval))
	case t.Router.IsValid() && !t.Router.IsGlobalUnicast():
		return invalid("router", t.Router, "a member's overlay address, such as 10.1.0.1")
	case t.Timeout < 0:
		return invalid("timeout", t.Timeout, "a time such as 15s")
	case t.Readers < 0:
		return invalid("concurrency", t.Readers, "a positive number")
	}
	return nil
}

func (n Network) validate() error {
	for _, list := range []struct {
		flag, example string
		addrs         []ma.Multiaddr
		check         func(ma.Multiaddr) error
	}{
		{"listen-maddrs", "/ip4/0.0.0.0/udp/4001/quic-v1 or /ip4/0.0.0.0/tcp/443/ws", n.Listen, func(ma.Multiaddr) error { return reach.CheckListen(n.Listen) }},
		{"announce-maddrs", "/ip4/203.0.113.7/udp/4001/quic-v1 or /dns/vpn.example.org/tcp/443", n.Announce, reach.CheckDialable},
		{"discovery-bootstrap-peers", "those that `edgevpn status` lists on that node", n.Bootstrap, reach.CheckBootstrap},
	} {
		for _, addr := range list.addrs {
			if err := list.check(addr); err != nil {
				return fmt.Errorf("--%s: %w; give an address such as %s", list.flag, err, list.example)
			}
		}
	}
	switch {
	case n.SearchInterval != 0 && n.SearchInterval.Seconds() < 1:
		return invalid("discovery-interval", n.SearchInterval, "a second or more")
	case n.RelayRate != 0 && n.RelayRate < minRelayRate:
		return invalid("relay-rate", n.RelayRate, "a rate of at least 100kbit, such as 50mbit or 1gbit, or 0 for no cap")
	}
	return nil
}

func (l Ledger) validate() error {
	switch {
	case l.Ownership < OwnershipEnforce || l.Ownership > OwnershipOff:
		return invalid("ownership", l.Ownership, "enforce, observe or off")
	case l.Lease != 0 && blockchain.CheckLease(l.Lease) != nil:
		return invalid("ownership-ttl", l.Lease, "a time from 10s to 24h, such as 90s or 5m")
	}
	return nil
}

func (a Access) validate() error {
	switch {
	case a.Inbound != nil && len(a.Inbound) == 0:
		return invalid("allow-inbound", "", "none, or what members may reach")
	case a.AllowPeers != nil && len(a.AllowPeers) == 0:
		return invalid("allow-peers", "", "at least one peer ID")
	case a.PeerGuard != nil && a.PeerGuard.Interval < 0:
		return invalid("peergate-interval", a.PeerGuard.Interval, "a positive number of seconds")
	}
	return nil
}

func (e Egress) validate() error {
	if len(e.Allow) > 0 && !e.Enabled {
		return errors.New("--egress-allow is for an exit: add --egress, or leave it out")
	}
	return nil
}

// Endpoints validates a, and returns the places that it serves.
func (a API) Endpoints() (endpoints []api.Endpoint, err error) {
	if a = a.withDefaults(); a.Enabled {
		err = secret.Check("--api-token", a.Token)
		endpoints = append(endpoints, api.Endpoint{Address: a.Listen, Bearer: a.Token, SocketMode: a.SocketMode})
	}
	if a.HealthListen != "" {
		endpoints = append(endpoints, api.Endpoint{Address: a.HealthListen, SocketMode: API{}.withDefaults().SocketMode, ProbesOnly: true})
	}
	return endpoints, err
}

// Resolver validates d, and returns it as [dns.Serve] takes it.
func (d DNS) Resolver() (c dns.Config, err error) {
	d = d.withDefaults()
	c = dns.Config{Listen: d.Listen, Clients: d.Clients, Forward: !d.NoForward, Upstreams: d.Upstreams, CacheSize: d.CacheSize, Split: !d.NoSplit}
	if d.CacheSize < 0 || d.CacheSize > maxDNSCacheSize {
		return c, invalid("dns-cache-size", d.CacheSize, fmt.Sprint("a number from 0 to ", maxDNSCacheSize))
	} else if d.NoCache {
		c.CacheSize = 0
	}
	if i := slices.IndexFunc(d.Clients, makesOpenResolver); i >= 0 {
		return c, invalid("dns-client", d.Clients[i], "a private range such as 192.168.1.0/24, or a public one of at most /16 (IPv6: /48)")
	}
	for _, server := range d.Upstreams {
		if server.Port() == 0 || server.Addr().IsUnspecified() || server == d.Listen {
			return c, invalid("dns-forward-server", server, "an address such as 192.168.1.1 or 192.168.1.1:53")
		}
	}
	c.Allow, err = normalizeDomains("dns-allow", d.Allow, dns.ParseDomain)
	return c, err
}

func makesOpenResolver(clients netip.Prefix) bool {
	site := 48
	if clients.Addr().Is4() {
		site = 16
	}
	return clients.Bits() < site && !iprange.IsPrivate(clients)
}

func normalizeZones(c zones.Config) (_ zones.Config, err error) {
	c.Domains, err = normalizeDomains("zone-serve", c.Domains, zones.ParseName)
	return c, err
}

func normalizeDomains(flag string, given []string, parse func(string) (string, error)) (domains []string, err error) {
	for _, text := range given {
		domain, err := parse(text)
		if err != nil {
			return nil, invalid(flag, text, "a domain such as corp.example")
		}
		domains = append(domains, domain)
	}
	return domains, nil
}
