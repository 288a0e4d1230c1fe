package config

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func routesFlags() []cli.Flag {
	return under("Routing",
		listFlag("advertise-routes", "EDGEVPNADVERTISEROUTES", "let members reach this `SUBNET`, such as 192.168.1.0/24, through this host"),
		offFlag("accept-routes", "EDGEVPNACCEPTROUTES", "use the subnets that members advertise"),
		listFlag("accept-routes-from", "EDGEVPNACCEPTROUTESFROM", "use only the subnets that this `MEMBER` advertises"),
		offFlag("advertise-exit", "EDGEVPNADVERTISEEXIT", "let members send all their internet traffic through this host"),
		textFlag("exit-node", "EDGEVPNEXITNODE", "send all internet traffic through `MEMBER`, or else nowhere"),
		offFlag("keep-block", "EDGEVPNKEEPBLOCK", "leave the tunnel's traffic blocked when the daemon stops, as a sidecar should and an installed service does"),
		textFlag("router", "ROUTER", "send what your own routes lead into the interface to the member at `ADDRESS`, which needs this flag too"),
	)
}

func readRoutes(c *cli.Context, s *edgevpn.Config) (err error) {
	if text := trimmed(c, "router"); text != "" {
		if s.Tunnel.Router, err = netip.ParseAddr(text); err != nil {
			return invalid("router", text, "a member's overlay address, such as 10.1.0.1")
		}
	}
	r := &s.Routes
	r.Exit, r.Offer.Exit = trimmed(c, "exit-node"), c.Bool("advertise-exit")
	r.AcceptFrom = words(c, "accept-routes-from")
	r.Accept = c.Bool("accept-routes") || len(r.AcceptFrom) > 0
	r.Offer.Subnets, err = readList(c, "advertise-routes", "an address, or a subnet such as 192.168.1.0/24", func(text string) (netip.Prefix, error) {
		if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
			return addr.Prefix(addr.BitLen())
		}
		return netip.ParsePrefix(text) // with host bits, which are a mistake here
	})
	slices.SortFunc(r.Offer.Subnets, netip.Prefix.Compare)
	r.Offer.Subnets = slices.Compact(r.Offer.Subnets)
	return err
}

// Diversion reads what a service's settings keep in its tunnel, and that tunnel's
// name if they give one. It asks no more of them than that, so that no mistake elsewhere opens a leak.
func (f EnvFile) Diversion() (iface string, r routes.Config, onHost bool) {
	text := func(name string) string { return strings.TrimSpace(f.Values[name]) }
	on := func(name string) bool { value, _ := strconv.ParseBool(text(name)); return value }
	r.Exit, r.Accept = text("EDGEVPNEXITNODE"), on("EDGEVPNACCEPTROUTES") || text("EDGEVPNACCEPTROUTESFROM") != ""
	return text("IFACE"), r, !on("EDGEVPNUSERSPACE")
}
