package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func routesFlags() []cli.Flag {
	return under("Routing",
		listFlag("advertise-routes", "EDGEVPNADVERTISEROUTES", "let members reach this `SUBNET`, such as 192.168.1.0/24, through this host; 192.168.1.0/24=10.21.1.0/24 offers it under another prefix"),
		onFlag("masquerade", "EDGEVPNMASQUERADE", "show members to the advertised subnets at this host's address; without it those need a route back"),
		offFlag("accept-routes", "EDGEVPNACCEPTROUTES", "use the subnets that members advertise"),
		listFlag("accept-routes-from", "EDGEVPNACCEPTROUTESFROM", "use only the subnets that this `MEMBER` advertises"),
		offFlag("advertise-exit", "EDGEVPNADVERTISEEXIT", "let members send all their internet traffic through this host"),
		listFlag("exit-node", "EDGEVPNEXITNODE", "send all internet traffic through the first `MEMBER` that works, or else nowhere; tag:NAME and auto choose by latency"),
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
	r.Exit, r.Offer.Exit = strings.TrimSpace(strings.Join(c.StringSlice("exit-node"), ",")), c.Bool("advertise-exit")
	r.AcceptFrom = words(c, "accept-routes-from")
	r.Accept = c.Bool("accept-routes") || len(r.AcceptFrom) > 0
	r.KeepSource = !c.Bool("masquerade")
	return readOffer(c, r)
}

var spacedEquals = regexp.MustCompile(`\s*=\s*`)

// readOffer reads subnets, each of which may be followed by "=" and the prefix to offer it under.
func readOffer(c *cli.Context, r *routes.Config) error {
	const flag = "advertise-routes"
	behind := map[netip.Prefix]netip.Prefix{}
	for word := range strings.FieldsSeq(spacedEquals.ReplaceAllString(strings.Join(words(c, flag), " "), "=")) {
		left, right, mapped := strings.Cut(word, "=")
		if !mapped {
			right = left
		}
		lan, lanErr := parseSubnet(left)
		offered, err := parseSubnet(right)
		if errors.Join(lanErr, err) != nil {
			return invalid(flag, word, "an address, a subnet such as 192.168.1.0/24, or one with the prefix to offer it under, such as 192.168.1.0/24=10.21.1.0/24")
		}
		if other, taken := behind[offered]; taken && other != lan {
			return fmt.Errorf("--%s: %s overlaps another entry, which offers %s as %s: choose another prefix for one of them", flag, word, other, offered)
		}
		if behind[offered] = lan; mapped {
			if r.Real == nil {
				r.Real = routes.Mappings{}
			}
			r.Real[offered] = lan
		}
	}
	r.Offer.Subnets = slices.SortedFunc(maps.Keys(behind), netip.Prefix.Compare)
	return nil
}

func parseSubnet(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr.Prefix(addr.BitLen())
	}
	return netip.ParsePrefix(text) // with host bits, which are a mistake here
}

// Diversion reads what a service's settings keep in its tunnel, and that tunnel's
// name if they give one. It asks no more of them than that, so that no mistake elsewhere opens a leak.
func (f EnvFile) Diversion() (iface string, r routes.Config, onHost bool) {
	text := func(name string) string { return strings.TrimSpace(f.Values[name]) }
	on := func(name string) bool { value, _ := strconv.ParseBool(text(name)); return value }
	r.Exit, r.Accept = text("EDGEVPNEXITNODE"), on("EDGEVPNACCEPTROUTES") || text("EDGEVPNACCEPTROUTESFROM") != ""
	return text("IFACE"), r, !on("EDGEVPNUSERSPACE")
}
