package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/address"
)

const lookupTimeout = 2 * time.Second

func check(result types.Result, format string, args ...any) types.Check {
	return types.Check{Result: result, Message: fmt.Sprintf(format, args...)}
}

// Checks examines the host and the members' versions. port is the node's own.
// Each topic has at least one finding, and begins with the daemon's warnings about it.
func (p Prober) Checks(ctx context.Context, port int) (all []types.Check) {
	for _, topic := range []struct {
		name     types.Topic
		warnings []string
		found    []types.Check
		fine     string
	}{
		{types.TopicFirewall, []string{"overlay-exposed", "block-failed", "traffic-blocked"}, p.checkFirewall(port), "no input or output chain refuses the node's connections"},
		{types.TopicDNS, []string{"dns-split-failed", "dns-no-upstream", "name-taken", "name-conflict", "name-failed"}, p.checkDNS(ctx), "this node has no address, and serves no names"},
		{types.TopicNetworks, []string{"subnet-overlap", "subnet-mismatch", "subnet-full", "address-conflict"}, p.checkNetworks(), "none overlap"},
		{types.TopicVersions, []string{"release-outdated", "members-outdated", "unit-outdated"}, p.checkVersions(), "every live member runs " + describeVersion(p.Status.Self.Version)},
	} {
		var checks []types.Check
		for _, w := range p.Status.Warnings {
			if slices.Contains(topic.warnings, w.Code) {
				checks = append(checks, check(types.ResultProblem, "%s", w.Message))
			}
		}
		if checks = append(checks, topic.found...); len(checks) == 0 {
			checks = append(checks, check(types.ResultOK, "%s", topic.fine))
		}
		for _, c := range checks {
			c.Topic = topic.name
			all = append(all, c)
		}
	}
	return all
}

// checkFirewall looks at the tunnel's interface, and at the one by which the node meets the members.
func (p Prober) checkFirewall(port int) (checks []types.Check) {
	var openings []opening
	if tunnel := p.Status.Self.Interface; tunnel != "" {
		o := opening{iface: tunnel}
		if subnets := p.Tunnel.Overlay(); len(subnets) > 0 {
			o.from = subnets[0].Masked().String()
		}
		openings = append(openings, o)
	}
	if outside := uplink(p.Status.Self.Interface); outside != "" {
		openings = append(openings, opening{iface: outside, udp: true, port: uint16(port), from: "0.0.0.0/0"})
	}
	for _, o := range openings {
		chains, err := platform.SurveyFirewall(o.iface)
		if err != nil {
			return append(checks, check(types.ResultUnknown, "this daemon cannot read the host's firewall (%v)", err))
		}
		for _, c := range chains {
			checks = append(checks, o.weigh(c))
		}
	}
	return checks
}

// uplink returns the interface of the host's default route, or else the first that may lead to a member.
func uplink(tunnel string) string {
	interfaces, _ := platform.ReadInterfaces() // a host that is changing is checked without
	routes, _ := interfaces.Routes()
	if i := slices.IndexFunc(routes, func(r platform.Route) bool { return r.IsDefault() && r.Interface != "" && r.Interface != tunnel }); i >= 0 {
		return routes[i].Interface
	}
	for _, i := range interfaces.Without(tunnel) {
		if i.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp && len(i.Addresses) > 0 {
			return i.Name
		}
	}
	return ""
}

// weigh says what a chain means for an opening.
func (o opening) weigh(c types.FirewallChain) types.Check {
	way, result := "come in by", types.ResultNote
	if c.Outbound {
		way = "go out by"
	}
	extent, advice := "may refuse some connections that "+way+" "+o.iface, "`edgevpn ping NAME:PORT` tells whether one is hit"
	switch c.Refuses {
	case types.RefusesAll:
		extent, advice, result = "refuses all connections that "+way+" "+o.iface, "this lets the members' traffic through", types.ResultProblem
	case types.RefusesOthers:
		extent, advice = "refuses connections that "+way+" "+o.iface+", but for those that its rules allow", "this would leave it to the access rules"
	case types.RefusesSome:
	}
	switch {
	case o.port != 0 && c.Outbound:
		return check(result, "%s %s: the node must be able to send UDP from port %d", describeChain(c), extent, o.port)
	case o.port != 0: // the node still gets out, and can be called through a relay
		result, advice = types.ResultNote, fmt.Sprintf("members that call this node need UDP port %d let in", o.port)
	}
	found := check(result, "%s %s", describeChain(c), extent)
	if command := o.command(c); c.Refuses == types.RefusesSome || o.port != 0 || command != "" {
		if found.Message += ": " + advice; command != "" && c.Refuses != types.RefusesSome {
			found.Commands = []string{command}
		}
	}
	return found
}

// checkDNS looks the node's own name up, as a program on the host does.
func (p Prober) checkDNS(ctx context.Context) []types.Check {
	if p.Overlay == nil {
		return nil
	} else if p.Overlay.Stack != nil {
		return []types.Check{check(types.ResultOK, "in userspace the proxy resolves the members' names, so give clients socks5h:// or http://")}
	}
	name := p.Status.Self.DNSName
	through, err := p.Split()
	switch {
	case err != nil && p.warning("dns-split-failed") != "":
		return nil
	case err != nil:
		return []types.Check{check(types.ResultNote, "the daemon has not given the host the members' names (%v)", err)}
	case through == "" || name == "":
		return []types.Check{check(types.ResultNote, "the daemon has not given the host the members' names: its DNS settings turn that off, or it has only just started")}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	const fix = "see `hosts:` in /etc/nsswitch.conf, and whether another program manages the host's DNS"
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name+".")
	if err != nil {
		return []types.Check{check(types.ResultProblem, "%s should resolve through %s, and does not (%v): %s", name, through, err, fix)}
	}
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return !slices.Contains(p.Status.Self.Addresses, a.Unmap()) }); i >= 0 {
		return []types.Check{check(types.ResultProblem, "%s resolves to %s, which is not this node: look for it in /etc/hosts, and %s", name, addrs[i].Unmap(), fix)}
	}
	return []types.Check{check(types.ResultOK, "%s resolves through %s", name, through)}
}

// checkNetworks asks the host where it would send each member's packets, and compares its networks with the routers'.
func (p Prober) checkNetworks() (checks []types.Check) {
	if p.Overlay == nil || p.Overlay.Stack != nil {
		return nil
	}
	var lost []string
	for _, m := range p.Status.Peers {
		if !m.Live || len(m.Addresses) == 0 || !m.Addresses[0].Is4() {
			continue
		}
		if from, inTunnel := p.source(m.Addresses[0]); !inTunnel && from.IsValid() {
			lost = append(lost, fmt.Sprintf("%s at %s (the host %s)", p.Name(peer.ID(m.ID)), m.Addresses[0], describeSource(from)))
		}
	}
	if lost != nil {
		checks = append(checks, check(types.ResultProblem, "packets do not enter the tunnel for %s: remove the route that wins, or use the members' IPv6 addresses", someOf(lost)))
	}
	lans, _ := address.HostLANs(p.Status.Self.Interface) // what could be read will do
	var shadowed []string
	for _, offer := range p.Status.Routes.Subnets {
		i := slices.IndexFunc(lans, func(l address.LAN) bool {
			return l.Role == "" && l.Prefix.Overlaps(offer.Subnet) && (!l.Routed || l.Prefix.Bits() >= offer.Subnet.Bits())
		})
		if i >= 0 && offer.State != types.RouteOffered && len(offer.Routers) > 0 {
			shadowed = append(shadowed, fmt.Sprintf("%s from %s overlaps this host's %s", offer.Subnet, p.Name(peer.ID(offer.Routers[0])), lans[i]))
		}
	}
	if shadowed != nil {
		checks = append(checks, check(types.ResultNote, "%s: if those are not the same network, have the router offer it under another prefix, as `edgevpn status` suggests", someOf(shadowed)))
	}
	return checks
}

// checkVersions lists the live members that run something else than this node. It goes by their own word.
func (p Prober) checkVersions() (checks []types.Check) {
	ledger := node.PartsOf(p.Node).Ledger
	versions, formats := map[peer.ID]string{}, map[peer.ID]int{}
	for _, r := range ledger.Live(protocol.MachinesBucket) {
		if m := new(protocol.Machine); r.Value.Unmarshal(m) == nil && m.Device == "" {
			versions[r.Owner] = describeVersion(m.Version)
		}
	}
	for _, r := range ledger.Live(protocol.NodesBucket) {
		if n := new(protocol.Node); r.Value.Unmarshal(n) == nil {
			formats[r.Owner] = n.Format
		}
	}
	own, groups := describeVersion(p.Status.Self.Version), map[string][]string{}
	for _, m := range p.Status.Peers {
		id := peer.ID(m.ID)
		format, stated := formats[id]
		var runs string
		switch version := versions[id]; {
		case !m.Live || m.Path == types.PathGateway:
			continue
		case node.PartsOf(p.Node).Wire.Carries(id):
			runs = "EdgeVPN 0.35, which should be upgraded,"
		case stated && format < protocol.Format:
			runs = fmt.Sprintf("an earlier release (%s), which should be upgraded,", cmp.Or(version, "version unknown"))
		case format > protocol.Format:
			runs = fmt.Sprintf("a later release (%s), to which this node should be upgraded,", cmp.Or(version, "version unknown"))
		case version == own:
			continue
		default:
			runs = cmp.Or(version, "a version that only a member with an address states")
		}
		groups[runs] = append(groups[runs], p.Name(id))
	}
	const maxGroups = 8
	for _, runs := range slices.Sorted(maps.Keys(groups))[:min(len(groups), maxGroups)] {
		checks = append(checks, check(types.ResultNote, "%s runs on %s", runs, someOf(groups[runs])))
	}
	if len(groups) > maxGroups {
		checks = append(checks, check(types.ResultNote, "there are %d further versions", len(groups)-maxGroups))
	}
	if checks == nil {
		return nil
	}
	return append([]types.Check{check(types.ResultOK, "this node runs %s", own)}, checks...)
}

func describeVersion(version string) string {
	if version == "" || version == "(devel)" {
		return "a build without a version"
	}
	return fmt.Sprintf("%.64s", version)
}

func someOf(words []string) string {
	const shown = 5
	return text.FirstFew(words, shown)
}
