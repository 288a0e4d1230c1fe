package config

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/dns/forward"
)

const (
	categoryDNS     = "DNS"
	maxDNSCacheSize = 100_000
)

// DNSFlags are the flags of the VPN's resolver.
func DNSFlags() []cli.Flag {
	return append(dnsFlags(&cli.StringFlag{Name: "dns", Usage: "serve DNS on `ADDRESS`, or not at all with \"off\""}), &cli.BoolFlag{
		Name: "dns-split", Category: categoryDNS, EnvVars: []string{"EDGEVPNDNSSPLIT"}, Value: true,
		Usage: "have systemd-resolved send the network's names to the resolver",
	})
}

// DNSCommandFlags are the flags of the command that only runs a resolver.
func DNSCommandFlags() []cli.Flag {
	return dnsFlags(&cli.StringFlag{Name: "listen", Aliases: []string{"dns"}, Usage: "serve DNS on `ADDRESS`"})
}

func dnsFlags(listen *cli.StringFlag) []cli.Flag {
	listen.Category, listen.EnvVars, listen.DefaultText = categoryDNS, []string{"DNSADDRESS"}, dns.DefaultListen().String()
	return []cli.Flag{
		listen,
		&cli.StringSliceFlag{
			Name: "dns-allow", Category: categoryDNS, EnvVars: []string{"EDGEVPNDNSALLOW"},
			Usage: "resolve the names that members publish in `DOMAIN` too, beside " + protocol.Domain,
		},
		&cli.StringSliceFlag{
			Name: "dns-client", Category: categoryDNS, EnvVars: []string{"EDGEVPNDNSCLIENT"},
			Usage: "answer the hosts in `RANGE` too, beside this host and the members",
		},
		&cli.BoolFlag{
			Name: "dns-forwarder", Category: categoryDNS, EnvVars: []string{"DNSFORWARD"}, Value: true,
			Usage: "forward questions about other names",
		},
		&cli.StringSliceFlag{
			Name: "dns-forward-server", Category: categoryDNS, EnvVars: []string{"DNSFORWARDSERVER"}, DefaultText: "the host's resolvers",
			Usage: "forward them to `ADDRESS`",
		},
		&cli.IntFlag{
			Name: "dns-cache-size", Category: categoryDNS, EnvVars: []string{"DNSCACHESIZE"}, Value: 200,
			Usage: "remember `N` forwarded answers",
		},
	}
}

// ReadDNS reads DNSFlags or DNSCommandFlags. Listen is the zero value if the
// resolver is off.
func ReadDNS(c *cli.Context) (config dns.Config, err error) {
	config = dns.Config{Forward: c.Bool("dns-forwarder"), CacheSize: c.Int("dns-cache-size"), Split: c.Bool("dns-split")}
	if config.CacheSize < 0 || config.CacheSize > maxDNSCacheSize {
		return config, invalid("dns-cache-size", fmt.Sprint(config.CacheSize), fmt.Sprint("a number from 0 to ", maxDNSCacheSize))
	}
	switch listen := strings.ToLower(strings.TrimSpace(c.String("dns"))); listen {
	case "":
		config.Listen = dns.DefaultListen()
	case "off", "false":
	default:
		if config.Listen, err = parseDNSAddress(listen); err != nil {
			return config, fmt.Errorf("cannot serve DNS on %q: give an address such as 127.0.0.1:53", c.String("dns"))
		}
	}
	config.Allow, err = readDNSList(c, "dns-allow", "a domain such as corp.example", func(text string) (string, bool) {
		domain, err := dns.ParseDomain(text)
		return domain, err == nil
	})
	if err != nil {
		return config, err
	}
	config.Clients, err = readDNSList(c, "dns-client", "a private range such as 192.168.1.0/24, or a public one of at most /16 (IPv6: /48)", parseDNSClient)
	if err != nil {
		return config, err
	}
	config.Upstreams, err = readDNSList(c, "dns-forward-server", "an address such as 192.168.1.1 or 192.168.1.1:53", func(text string) (netip.AddrPort, bool) {
		server, err := parseDNSAddress(text)
		return server, err == nil && server.Port() != 0 && !server.Addr().IsUnspecified() && server != config.Listen
	})
	return config, err
}

func readDNSList[T any](c *cli.Context, flag, fix string, parse func(string) (T, bool)) (list []T, err error) {
	for _, given := range c.StringSlice(flag) {
		for text := range strings.FieldsSeq(given) {
			item, ok := parse(text)
			if !ok {
				return nil, invalid(flag, text, fix)
			}
			list = append(list, item)
		}
	}
	return list, nil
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

// parseDNSClient refuses a range that would make an open resolver.
func parseDNSClient(text string) (netip.Prefix, bool) {
	if a, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(a, a.BitLen()), true
	}
	p, err := netip.ParsePrefix(text)
	site := 48
	if p.Addr().Is4() {
		site = 16
	}
	return p.Masked(), err == nil && (p.Bits() >= site || address.IsPrivate(p))
}
