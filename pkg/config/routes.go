package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/vpn"
)

const categoryRoutes = "Routing"

// RoutesFlags are the flags of subnet routes and exit nodes.
func RoutesFlags() []cli.Flag {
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
	}
}

// ReadRoutes reads RoutesFlags.
func ReadRoutes(c *cli.Context) (r routes.Config, err error) {
	r.Exit, r.Offer.Exit = strings.TrimSpace(c.String("exit-node")), c.Bool("advertise-exit")
	r.AcceptFrom = words(c, "accept-routes-from")
	r.Accept = c.Bool("accept-routes") || len(r.AcceptFrom) > 0
	for _, text := range words(c, "advertise-routes") {
		subnet, err := netip.ParsePrefix(text)
		if addr, notAddr := netip.ParseAddr(text); notAddr == nil && addr.Zone() == "" {
			subnet = netip.PrefixFrom(addr, addr.BitLen())
		} else if err != nil {
			return r, invalid("advertise-routes", text, "an address, or a subnet such as 192.168.1.0/24")
		}
		if err := protocol.CheckRoute(subnet); err != nil {
			return r, fmt.Errorf("--advertise-routes %s: %w", subnet, err)
		}
		r.Offer.Subnets = append(r.Offer.Subnets, subnet)
	}
	slices.SortFunc(r.Offer.Subnets, netip.Prefix.Compare)
	r.Offer.Subnets = slices.Compact(r.Offer.Subnets)
	return r, r.Check(!c.Bool("userspace"))
}

// Diversion reads what a service's settings keep in its tunnel, and that tunnel's
// name if they give one. It asks no more of them than that, so that no mistake elsewhere opens a leak.
func (f EnvFile) Diversion() (iface string, r routes.Config, onHost bool) {
	text := func(name string) string { return strings.TrimSpace(f.Values[name]) }
	on := func(name string) bool { value, _ := strconv.ParseBool(text(name)); return value }
	r.Exit, r.Accept = text("EDGEVPNEXITNODE"), on("EDGEVPNACCEPTROUTES") || text("EDGEVPNACCEPTROUTESFROM") != ""
	return text("IFACE"), r, !on("EDGEVPNUSERSPACE")
}

// words returns the items of a list, whether commas or spaces part them.
func words(c *cli.Context, flag string) []string {
	return strings.Fields(strings.Join(c.StringSlice(flag), " "))
}

// RouterFlags holds EdgeVPN 0.35's way to route.
func RouterFlags() []cli.Flag {
	return []cli.Flag{&cli.StringFlag{
		Name: "router", Category: categoryRoutes, EnvVars: []string{"ROUTER"},
		Usage: "send what your own routes lead into the interface to the member at `ADDRESS`, which needs this flag too",
	}}
}

// ReadRouter reads RouterFlags.
func ReadRouter(c *cli.Context) (vpn.Option, error) {
	text := strings.TrimSpace(c.String("router"))
	if addr, err := netip.ParseAddr(text); text != "" && (err != nil || !addr.IsGlobalUnicast()) {
		return nil, invalid("router", text, "a member's overlay address, such as 10.1.0.1")
	}
	return vpn.WithRouterAddress(text), nil
}
