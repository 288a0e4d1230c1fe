package devices

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/iprange"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/reach"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// keepaliveSeconds holds a NAT open, so that members can call a device.
	keepaliveSeconds = 25
	// maxNamed is how many members a message names.
	maxNamed = 5
)

// endpoint is where a device calls its gateway. Either part may be missing.
type endpoint struct {
	host string
	port uint16
}

func (e endpoint) String() string { return net.JoinHostPort(e.host, strconv.Itoa(int(e.port))) }

// parseEndpoint reads HOST, HOST:PORT or :PORT. The result is safe to put in a configuration file.
func parseEndpoint(typed string) (e endpoint, err error) {
	refusal := fmt.Errorf("%.64q is no endpoint: give a name or an address, with or without a port, as in vpn.example.com:%d", typed, DefaultPort)
	e.host = strings.ToLower(strings.TrimSpace(typed))
	if host, port, err := net.SplitHostPort(e.host); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return endpoint{}, refusal
		}
		e = endpoint{host, uint16(number)}
	}
	if addr, err := netip.ParseAddr(strings.Trim(e.host, "[]")); err == nil {
		if addr.Zone() != "" || addr.IsUnspecified() || addr.IsMulticast() {
			return endpoint{}, refusal
		}
		return endpoint{addr.Unmap().String(), e.port}, nil
	}
	if e.host == "" {
		return e, nil
	}
	e.host = strings.TrimSuffix(e.host, ".")
	unfit := func(label string) bool { return protocol.CheckHostLabel(label) != nil }
	if len(e.host) > protocol.MaxNameLength || slices.ContainsFunc(strings.Split(e.host, "."), unfit) || strings.Trim(e.host, "0123456789.") == "" {
		return endpoint{}, refusal
	} else if strings.HasSuffix(e.host, "."+protocol.Domain) {
		return endpoint{}, errors.New("the endpoint is a name inside the network: give one at which the device reaches this host without it")
	}
	return e, nil
}

// reachability says how sure it is that a device anywhere gets through to an endpoint.
type reachability int

const (
	unreachable reachability = iota
	ifForwarded              // it is another machine's address, as far as this host knows
	reachable
)

// findEndpoint returns the best that the gateway knows of, given its port and where a router has mapped that.
func findEndpoint(w reach.Whereabouts, port uint16, mapped netip.AddrPort) (endpoint, reachability) {
	switch {
	case w.Announced != "" && iprange.IsPublic(w.Local):
		return endpoint{w.Announced, port}, reachable
	case iprange.IsPublic(mapped.Addr()):
		return endpoint{cmp.Or(w.Announced, mapped.Addr().String()), mapped.Port()}, reachable
	case w.Announced != "":
		return endpoint{w.Announced, port}, ifForwarded
	case iprange.IsPublic(w.Local) && (!w.Seen.IsValid() || w.Seen == w.Local):
		return endpoint{w.Local.String(), port}, reachable
	case w.Forwarded:
		return endpoint{w.Seen.String(), port}, ifForwarded
	}
	return endpoint{cmp.Or(w.Local, netip.AddrFrom4([4]byte{127, 0, 0, 1})).String(), port}, unreachable
}

// configureLocked returns what a device that has just been added must know.
func (s *Service) configureLocked(d device, given endpoint, mapped netip.AddrPort) types.DeviceConfig {
	c := types.DeviceConfig{
		ID: types.PeerID(s.id(d)), Name: d.Name, Addresses: s.addresses(d), DNS: resolverAddress(),
		Domains: s.searchDomains(), GatewayKey: PublicKey(s.stored.Key), Notes: []string{},
	}
	note := func(format string, args ...any) { c.Notes = append(c.Notes, fmt.Sprintf(format, args...)) }
	w, port := node.PartsOf(s.node).Reach.Whereabouts(), s.stored.Port
	at, how := findEndpoint(w, port, mapped)
	if given.host != "" {
		at, how = endpoint{given.host, port}, ifForwarded
	}
	at.port = cmp.Or(given.port, at.port)
	switch how {
	case unreachable:
		note("This node cannot be reached from outside, so the device works only on this node's LAN. %s", s.adviseGateway(d.Name, w.Seen))
	case ifForwarded:
		note("The device calls %s, which must lead to UDP port %d of this host.", at, port)
	case reachable:
		note("The device calls %s. Any firewall in front of this host must let in UDP port %d.", at, port)
		s.noteFoundLocked(d.Name, at)
	}
	if d.Exit != "" {
		note("Its traffic for the internet leaves through %s.", s.describe([]peer.ID{peer.ID(d.Exit)}))
	}
	if outdated := s.outdated(); len(outdated) > 0 {
		note("These members take no traffic from devices until you upgrade them: %s.", s.describe(outdated))
	}
	c.Endpoint, c.AllowedIPs = at.String(), s.allowedIPs(d, at)
	return c
}

func (s *Service) noteFoundLocked(name string, at endpoint) {
	next := s.stored
	next.Devices = slices.Clone(next.Devices)
	if i := slices.IndexFunc(next.Devices, func(d device) bool { return d.Name == name }); i >= 0 {
		next.Devices[i].Found, _ = netip.ParseAddrPort(at.String()) // a name is the user's to keep true
		_ = s.saveLocked(next)                                      // only a warning depends on it
	}
}

// adviseGateway says how to get a device that works anywhere.
func (s *Service) adviseGateway(name string, public netip.Addr) string {
	var others []peer.ID
	for _, m := range s.node.Members() {
		if m.Live && m.VPN && m.Relay {
			others = append(others, m.ID)
		}
	}
	address := "PUBLIC-ADDRESS"
	if public.IsValid() {
		address = public.String()
	}
	advice := fmt.Sprintf("Run `edgevpn device remove %s`. Then have the router forward UDP port %d to this host, and add it again with --endpoint %s", name, s.stored.Port, address)
	if len(others) == 0 {
		return advice + ". No other member is known to be reachable."
	}
	return fmt.Sprintf("%s; or add it on a member that can be reached: %s.", advice, s.describe(others))
}

// outdated lists the live members with a tunnel whose release knows nothing of devices.
func (s *Service) outdated() (ids []peer.ID) {
	for _, r := range s.ledger.Live(protocol.NodesBucket) {
		var member protocol.Node
		if r.Owner != s.node.ID() && r.Value.Unmarshal(&member) == nil && member.VPN && member.Format < protocol.FormatTeams {
			ids = append(ids, r.Owner)
		}
	}
	for _, p := range node.PartsOf(s.node).Wire.Peers() {
		ids = append(ids, peer.ID(p.ID))
	}
	return ids
}

// describe names the first few of these members.
func (s *Service) describe(ids []peer.ID) string {
	var names []string
	for _, id := range ids[:min(len(ids), maxNamed)] {
		names = append(names, cmp.Or(s.network.Names.Directory().HostName(id), id.String()))
	}
	if slices.Sort(names); len(ids) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(ids)-maxNamed))
	}
	return strings.Join(names, ", ")
}

// allowedIPs returns what the device sends into its tunnel.
func (s *Service) allowedIPs(d device, at endpoint) []netip.Prefix {
	if d.Exit != "" {
		return iprange.Internet()
	}
	all := []netip.Prefix{protocol.DerivedPrefix(s.node.Network().ID()), netip.PrefixFrom(resolverAddress(), resolverAddress().BitLen())}
	for _, own := range s.network.Tunnel.Overlay() {
		if own.Addr().Is4() {
			all = slices.Insert(all, 0, own.Masked())
		}
	}
	gateway, _ := netip.ParseAddr(at.host)
	for _, route := range s.network.Routes.Status().Subnets {
		// With the endpoint's own subnet, the device would send its tunnel into itself.
		if route.State != types.RouteAvailable && route.State != types.RouteLocal && !route.Subnet.Contains(gateway) {
			all = append(all, route.Subnet)
		}
	}
	return all
}

// ConfigFile returns a device's configuration as WireGuard's clients read it. Without
// the private key, it has a comment in that line's place.
//
// It sets no MTU, since each client knows best what its links carry.
func ConfigFile(c types.DeviceConfig, private *types.WireGuardKey) string {
	key := "# Add this line, with the device's own key: PrivateKey = ..."
	if private != nil {
		key = "PrivateKey = " + private.String()
	}
	var addresses, allowed []string
	for _, a := range c.Addresses {
		addresses = append(addresses, netip.PrefixFrom(a, a.BitLen()).String())
	}
	for _, p := range c.AllowedIPs {
		allowed = append(allowed, p.String())
	}
	return fmt.Sprintf("[Interface]\n%s\nAddress = %s\nDNS = %s\n\n[Peer]\nPublicKey = %s\nEndpoint = %s\nAllowedIPs = %s\nPersistentKeepalive = %d\n",
		key, strings.Join(addresses, ", "), strings.Join(append([]string{c.DNS.String()}, c.Domains...), ", "),
		c.GatewayKey, c.Endpoint, strings.Join(allowed, ", "), keepaliveSeconds)
}

// searchDomains returns where a device looks for short names.
func (s *Service) searchDomains() []string {
	if s.node.Network().Managed() {
		return []string{protocol.ConfirmedDomain}
	}
	return s.network.Names.Directory().Suffixes
}
