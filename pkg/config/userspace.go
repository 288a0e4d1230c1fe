package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/services/egress"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

const defaultProxy = "127.0.0.1:1080"

func userspaceFlags() []cli.Flag {
	return under("Userspace",
		offFlag("userspace", "EDGEVPNUSERSPACE", "run with no interface and no privileges, behind a proxy and forwarded ports"),
		optionalFlag("userspace-proxy", "EDGEVPNUSERSPACEPROXY", defaultProxy, "serve SOCKS5 and HTTP into the mesh on `ADDRESS`, or not at all with \"off\""),
		textFlag("userspace-proxy-password", "EDGEVPNUSERSPACEPROXYPASSWORD", "the `SECRET` that the proxy's clients must give; needed beyond loopback"),
		listFlag("userspace-forward", "EDGEVPNUSERSPACEFORWARD", "let members reach a loopback port, as `PORT[:LOCALPORT][/udp]`"),
	)
}

func readUserspace(c *cli.Context, s *edgevpn.Config) (err error) {
	g, proxy := &s.Gateway, strings.ToLower(trimmed(c, "userspace-proxy"))
	if c.Bool("userspace") {
		s.Mode, proxy, g.Password = edgevpn.Userspace, cmp.Or(proxy, defaultProxy), egress.Password(trimmed(c, "userspace-proxy-password"))
	}
	if proxy != "" && proxy != "off" && proxy != "false" {
		// A port alone stays on loopback.
		if port := strings.TrimPrefix(strings.TrimPrefix(proxy, "localhost"), ":"); port != "" && !strings.Contains(port, ":") {
			proxy = "127.0.0.1:" + port
		}
		if g.Proxy, err = netip.ParseAddrPort(proxy); err != nil {
			return invalid("userspace-proxy", c.String("userspace-proxy"), "an address such as "+defaultProxy+", or off")
		}
	}
	for _, text := range words(c, "userspace-forward") {
		f, ok := parseForward(text)
		if !ok {
			return invalid("userspace-forward", text, "a port such as 22, a port and its local one such as 80:8080, or either with /udp")
		}
		if !slices.Contains(g.Forwards, f) {
			g.Forwards = append(g.Forwards, f)
		}
	}
	return nil
}

func parseForward(text string) (f userspace.Forward, ok bool) {
	ports, carrier, named := strings.Cut(strings.ToLower(text), "/")
	outer, local, differs := strings.Cut(ports, ":")
	if !differs {
		local = outer
	}
	port := func(text string) uint16 {
		if number, err := strconv.ParseUint(text, 10, 16); err == nil {
			return uint16(number)
		}
		return 0
	}
	f = userspace.Forward{Port: port(outer), Local: port(local), UDP: carrier == "udp"}
	return f, f.Port != 0 && f.Local != 0 && (!named || f.UDP || carrier == "tcp")
}
