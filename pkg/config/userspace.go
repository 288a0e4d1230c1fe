package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/services/userspace"
)

const (
	categoryUserspace = "Userspace"
	defaultProxy      = "127.0.0.1:1080"
)

// UserspaceFlags holds the flag that runs the tunnel without an interface.
func UserspaceFlags() []cli.Flag {
	return []cli.Flag{&cli.BoolFlag{
		Name: "userspace", Category: categoryUserspace, EnvVars: []string{"EDGEVPNUSERSPACE"},
		Usage: "run with no interface and no privileges, behind a proxy and forwarded ports",
	}}
}

// GatewayFlags say how programs meet a node that runs in userspace.
func GatewayFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "userspace-proxy", Category: categoryUserspace, EnvVars: []string{"EDGEVPNUSERSPACEPROXY"}, DefaultText: defaultProxy,
			Usage: "serve SOCKS5 and HTTP into the mesh on `ADDRESS`, or not at all with \"off\"",
		},
		&cli.StringFlag{
			Name: "userspace-proxy-password", Category: categoryUserspace, EnvVars: []string{"EDGEVPNUSERSPACEPROXYPASSWORD"},
			Usage: "the `SECRET` that the proxy's clients must give; needed beyond loopback",
		},
		&cli.StringSliceFlag{
			Name: "userspace-forward", Category: categoryUserspace, EnvVars: []string{"EDGEVPNUSERSPACEFORWARD"},
			Usage: "let members reach a loopback port, as `PORT[:LOCALPORT][/udp]`",
		},
	}
}

// ReadGateway reads GatewayFlags. Without --userspace, the gateway is the zero value.
func ReadGateway(c *cli.Context) (g userspace.Gateway, err error) {
	proxy, forwards := strings.ToLower(strings.TrimSpace(c.String("userspace-proxy"))), words(c, "userspace-forward")
	if !c.Bool("userspace") {
		if proxy != "" || len(forwards) > 0 {
			return g, errors.New("--userspace-proxy and --userspace-forward are for a node without an interface: add --userspace, or leave them out")
		}
		return g, nil
	}
	if proxy != "off" && proxy != "false" {
		// A port alone stays on loopback.
		if port := strings.TrimPrefix(strings.TrimPrefix(proxy, "localhost"), ":"); port != "" && !strings.Contains(port, ":") {
			proxy = "127.0.0.1:" + port
		}
		if g.Proxy, err = netip.ParseAddrPort(cmp.Or(proxy, defaultProxy)); err != nil {
			return g, invalid("userspace-proxy", c.String("userspace-proxy"), "an address such as "+defaultProxy+", or off")
		}
	}
	if g.Password, err = ReadProxyPassword(c, "userspace-proxy-password"); err != nil {
		return g, err
	}
	for _, text := range forwards {
		f, ok := parseForward(text)
		if !ok {
			return g, invalid("userspace-forward", text, "a port such as 22, a port and its local one such as 80:8080, or either with /udp")
		}
		if i := slices.IndexFunc(g.Forwards, func(other userspace.Forward) bool { return other.Port == f.Port && other.UDP == f.UDP }); i < 0 {
			g.Forwards = append(g.Forwards, f)
		} else if g.Forwards[i] != f {
			return g, fmt.Errorf("--userspace-forward leads port %d to both %d and %d: keep one", f.Port, g.Forwards[i].Local, f.Local)
		}
	}
	return g, g.Check()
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
