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

const categoryRoutes = "Routing"

func routesFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringSliceFlag{
			Name: "advertise-routes", Category: categoryRoutes, EnvVars: []string{"EDGEVPNADVERTISEROUTES"},
			Usage: "let members reach this `SUBNET`, such as 192.168.1.0/24, through this host",
		},
		&cli.BoolFlag{
			Name: "accept-routes", Category: categoryRoutes, EnvVars: []string{"EDGEVPNACCEPTROUTES"},
			Usage: "use the subnets that members advertise",
		},
		&cli.StringSliceFlag{
			Name: "accept-routes-from", Category: categoryRoutes, EnvVars: []string{"EDGEVPNACCEPTROUTESFROM"},
			Usage: "use only the subnets that this `MEMBER` advertises",
		},
		&cli.BoolFlag{
			Name: "advertise-exit", Category: categoryRoutes, EnvVars: []string{"EDGEVPNADVERTISEEXIT"},
			Usage: "let members send all their internet traffic through this host",
		},
		&cli.StringFlag{
			Name: "exit-node", Category: categoryRoutes, EnvVars: []string{"EDGEVPNEXITNODE"},
			Usage: "send all internet traffic through the member with this `NAME`, address or ID, or else nowhere",
		},
		&cli.StringFlag{
			Name: "router", Category: categoryRoutes, EnvVars: []string{"ROUTER"},
			Usage: "send what your own routes lead into the interface to the member at `ADDRESS`, which needs this flag too",
		},
	}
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
