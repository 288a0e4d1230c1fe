package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
)

const categoryDNS = "DNS"

func resolverFlags() []cli.Flag {
	return append(dnsFlags(&cli.StringFlag{Name: "dns", Usage: "serve DNS on `ADDRESS`, or not at all with \"off\""}), under(categoryDNS,
		onFlag("dns-split", "EDGEVPNDNSSPLIT", "give the network's names to the host's resolver, or else to /etc/hosts"),
		listFlag("dns-in-tunnel", "EDGEVPNDNSINTUNNEL", "ask the host's resolver at `ADDRESS` through the tunnel, since it is a member or behind one"),
	)...)
}

// DNSCommandFlags are the flags of the command that only runs a resolver.
func DNSCommandFlags() []cli.Flag {
	return dnsFlags(&cli.StringFlag{Name: "listen", Aliases: []string{"dns"}, Usage: "serve DNS on `ADDRESS`"})
}

func dnsFlags(listen *cli.StringFlag) []cli.Flag {
	listen.EnvVars, listen.DefaultText = []string{"DNSADDRESS"}, defaults().DNS.Listen.String()
	return under(categoryDNS,
		listen,
		listFlag("dns-allow", "EDGEVPNDNSALLOW", "resolve the names that members publish in `DOMAIN` too, beside "+protocol.Domain),
		listFlag("dns-client", "EDGEVPNDNSCLIENT", "answer the hosts in `RANGE` too, beside this host and the members"),
		onFlag("dns-forwarder", "DNSFORWARD", "forward questions about other names"),
		&cli.StringSliceFlag{
			Name: "dns-forward-server", EnvVars: []string{"DNSFORWARDSERVER"}, DefaultText: "the host's resolvers",
			Usage: "forward them to `ADDRESS`",
		},
		&cli.IntFlag{
			Name: "dns-cache-size", EnvVars: []string{"DNSCACHESIZE"}, Value: defaults().DNS.CacheSize,
			Usage: "remember `N` forwarded answers",
		},
	)
}

func readResolver(c *cli.Context, s *edgevpn.Config) (err error) {
	if s.DNS, err = ReadDNS(c); err != nil {
		return err
	}
	s.DNS.InTunnel, err = readList(c, "dns-in-tunnel", "an address such as 10.1.0.53", netip.ParseAddr)
	return err
}

// ReadDNS reads DNSCommandFlags.
func ReadDNS(c *cli.Context) (d edgevpn.DNS, err error) {
	d = edgevpn.DNS{Allow: words(c, "dns-allow"), NoForward: !c.Bool("dns-forwarder"), CacheSize: c.Int("dns-cache-size"), NoSplit: !c.Bool("dns-split")}
	d.NoCache = d.CacheSize == 0
	switch listen := strings.ToLower(trimmed(c, "dns")); listen {
	case "":
	case "off", "false":
		d.Off = true
	default:
		if d.Listen, err = parseDNSAddress(listen); err != nil {
			return d, fmt.Errorf("cannot serve DNS on %q: give an address such as 127.0.0.1:53", c.String("dns"))
		}
	}
	if d.Clients, err = readList(c, "dns-client", "a private range such as 192.168.1.0/24", parseRange); err != nil {
		return d, err
	}
	d.Upstreams, err = readList(c, "dns-forward-server", "an address such as 192.168.1.1 or 192.168.1.1:53", parseDNSAddress)
	return d, err
}

// parseDNSAddress takes ADDRESS, ADDRESS:PORT, and :PORT for every address.
func parseDNSAddress(text string) (netip.AddrPort, error) {
	text = strings.Replace(text, "localhost", "127.0.0.1", 1)
	if a, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(a.Unmap(), forward.Port), nil
	}
	if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	return netip.ParseAddrPort(text)
}

func zoneFlags() []cli.Flag {
	return under(categoryDNS,
		listFlag("zone-listen", "EDGEVPNZONELISTEN", "serve the network's zones to anybody on `ADDRESS`, with updates and transfers by TSIG key"),
		&cli.StringSliceFlag{
			Name: "zone-serve", EnvVars: []string{"EDGEVPNZONESERVE"}, DefaultText: "all",
			Usage: "serve there only the zones within `DOMAIN`, and this node's own",
		},
	)
}

func readZones(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Zones.Domains = words(c, "zone-serve")
	s.Zones.Listen, err = readList(c, "zone-listen", "an address such as 192.0.2.1, 127.0.0.1:5300 or :53", parseDNSAddress)
	return err
}
