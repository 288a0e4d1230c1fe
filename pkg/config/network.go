package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/urfave/cli/v2"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

// Network says where a node listens, and how it finds and helps the others.
type Network struct {
	Port                        uint16
	Listen, Announce, Bootstrap []ma.Multiaddr
	DHT, MDNS, PortMapping      bool
	SearchInterval              time.Duration
	Relay                       bool
	RelayRate                   int64 // in bits per second; 0 for no cap
	BlockedSubnets              []netip.Prefix
	BlockedPeers                []peer.ID
	// LibraryLogLevel is for node.RouteLibraryLogs.
	LibraryLogLevel zapcore.Level
}

// NetworkFlags are the flags of Network.
func NetworkFlags() []cli.Flag {
	const category = "Connectivity"
	return []cli.Flag{
		&cli.StringFlag{
			Name: "port", Category: category, EnvVars: []string{"EDGEVPNPORT"}, DefaultText: "picked once and remembered",
			Usage: "listen on UDP and TCP `PORT`",
		},
		&cli.StringSliceFlag{
			Name: "listen-maddrs", Category: category, EnvVars: []string{"EDGEVPNLISTENMADDRS"},
			Usage: "listen on `MULTIADDR` and not on every address, such as /ip4/0.0.0.0/tcp/443/ws",
		},
		&cli.StringSliceFlag{
			Name: "announce-maddrs", Aliases: []string{"dht-announce-maddrs"}, Category: category,
			EnvVars: []string{"EDGEVPNANNOUNCEMADDRS", "EDGEVPNDHTANNOUNCEMADDRS"},
			Usage:   "tell others that `MULTIADDR` leads here, as a forwarded port does",
		},
		&cli.StringSliceFlag{
			Name: "discovery-bootstrap-peers", Category: category, EnvVars: []string{"EDGEVPNBOOTSTRAPPEERS"},
			DefaultText: "the public DHT's",
			Usage:       "dial the member, DHT server or relay at `MULTIADDR`, which ends in /p2p/ID",
		},
		&cli.BoolFlag{Name: "dht", Category: category, EnvVars: []string{"EDGEVPNDHT"}, Value: true, Usage: "find members through the DHT"},
		&cli.BoolFlag{Name: "mdns", Category: category, EnvVars: []string{"EDGEVPNMDNS"}, Value: true, Usage: "find members on the LAN"},
		&cli.StringFlag{
			Name: "discovery-interval", Category: category, EnvVars: []string{"EDGEVPNDHTINTERVAL"}, DefaultText: "rarely, once members are found",
			Usage: "search the DHT at least every `SECONDS`",
		},
		&cli.BoolFlag{
			Name: "natmap", Category: category, EnvVars: []string{"EDGEVPNNATMAP"}, Value: true,
			Usage: "ask the router to forward the port, by NAT-PMP or UPnP",
		},
		&cli.BoolFlag{
			Name: "relay", Aliases: []string{"relay-service"}, Category: category,
			EnvVars: []string{"EDGEVPNRELAY", "EDGEVPN_RELAY_SERVICE"}, Value: true,
			Usage: "pass on encrypted traffic for members that cannot reach each other",
		},
		&cli.StringFlag{
			Name: "relay-rate", Category: category, EnvVars: []string{"EDGEVPNRELAYRATE"}, DefaultText: "no cap",
			Usage: "relay at most `RATE`, such as 50mbit",
		},
		&cli.StringSliceFlag{
			Name: "blacklist", Category: category, EnvVars: []string{"EDGEVPNBLACKLIST"},
			Usage: "never connect to or accept `SUBNET`, which may also be one address or a peer ID",
		},
		&cli.StringFlag{
			Name: "libp2p-log-level", Category: categoryLog, EnvVars: []string{"EDGEVPNLIBP2PLOGLEVEL"}, Value: "fatal",
			Usage: "log libp2p's own messages from `LEVEL` up",
		},
	}
}

// ReadNetwork reads NetworkFlags.
func ReadNetwork(c *cli.Context) (n Network, err error) {
	n = Network{DHT: c.Bool("dht"), MDNS: c.Bool("mdns"), PortMapping: c.Bool("natmap"), Relay: c.Bool("relay")}
	value := func(flag string) string { return strings.TrimSpace(c.String(flag)) }
	if text := value("port"); text != "" {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return n, invalid("port", text, "a number from 1 to 65535")
		}
		n.Port = uint16(port)
	}
	checkListen := func(addr ma.Multiaddr) error { return reach.CheckListen(append(n.Listen, addr)) }
	for _, list := range []struct {
		flag, example string
		into          *[]ma.Multiaddr
		check         func(ma.Multiaddr) error
	}{
		{"listen-maddrs", "/ip4/0.0.0.0/udp/4001/quic-v1 or /ip4/0.0.0.0/tcp/443/ws", &n.Listen, checkListen},
		{"announce-maddrs", "/ip4/203.0.113.7/udp/4001/quic-v1 or /dns/vpn.example.org/tcp/443", &n.Announce, reach.CheckDialable},
		{"discovery-bootstrap-peers", "those that `edgevpn status` lists on that node", &n.Bootstrap, reach.CheckBootstrap},
	} {
		for _, text := range addressList(c, list.flag) {
			addr, err := ma.NewMultiaddr(text)
			if err != nil {
				return n, invalid(list.flag, text, "a multiaddress, such as "+list.example)
			}
			if err := list.check(addr); err != nil {
				return n, fmt.Errorf("--%s: %w; give an address such as %s", list.flag, err, list.example)
			}
			*list.into = append(*list.into, addr)
		}
	}
	if text := value("discovery-interval"); text != "" {
		if n.SearchInterval = parseInterval(text); n.SearchInterval < time.Second {
			return n, invalid("discovery-interval", text, "a number of seconds, or a time such as 12m")
		}
	}
	var ok bool
	if n.RelayRate, ok = parseBitRate(value("relay-rate")); !ok {
		return n, invalid("relay-rate", value("relay-rate"), "a rate of at least 100kbit, such as 50mbit or 1gbit, or 0 for no cap")
	}
	if n.LibraryLogLevel, err = zapcore.ParseLevel(value("libp2p-log-level")); err != nil {
		return n, invalid("libp2p-log-level", value("libp2p-log-level"), "debug, info, warn, error or fatal")
	}
	err = n.readBlacklist(c)
	return n, err
}

// addressList lets a list be pasted over lines, or with its quotes.
func addressList(c *cli.Context, flag string) []string {
	return strings.FieldsFunc(strings.Join(c.StringSlice(flag), ","), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(",\"'\ufeff", r)
	})
}

func (n *Network) readBlacklist(c *cli.Context) error {
	for _, text := range addressList(c, "blacklist") {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			n.BlockedSubnets = append(n.BlockedSubnets, subnet.Masked())
		} else if addr, err := netip.ParseAddr(text); err == nil {
			n.BlockedSubnets = append(n.BlockedSubnets, netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen()))
		} else if id, err := peer.Decode(text); err == nil {
			n.BlockedPeers = append(n.BlockedPeers, id)
		} else {
			return invalid("blacklist", text, "a subnet such as 192.168.5.0/24, an address or a peer ID")
		}
	}
	return nil
}

// parseInterval returns 0 for text that is neither seconds nor a duration.
func parseInterval(text string) time.Duration {
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += "s"
	}
	interval, _ := time.ParseDuration(text)
	return interval
}

// parseBitRate wants a unit that cannot be taken for bytes.
func parseBitRate(text string) (bitsPerSecond int64, ok bool) {
	if text == "" || text == "0" {
		return 0, true
	}
	parts := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([kmg])(?:bit|bits|bit/s|bps)$`).FindStringSubmatch(strings.ToLower(text))
	if parts == nil || strings.HasSuffix(text, "Bps") {
		return 0, false
	}
	number, _ := strconv.ParseFloat(parts[1], 64)
	number *= math.Pow(1000, float64(1+strings.Index("kmg", parts[2])))
	return int64(number), number >= 100e3 && number <= 1e15
}

// Options returns the settings as options for node.New.
func (n Network) Options() []node.Option {
	options := []node.Option{
		node.WithPort(n.Port), node.WithListen(n.Listen...), node.WithAnnounce(n.Announce...), node.WithBootstrapPeers(n.Bootstrap...),
		node.WithSearchInterval(n.SearchInterval), node.WithPortMapping(n.PortMapping), node.WithRelay(n.Relay, n.RelayRate),
		node.WithBlockedSubnets(n.BlockedSubnets...),
	}
	if len(n.BlockedPeers) > 0 {
		options = append(options, node.WithAdmission(func(p peer.ID) error {
			if slices.Contains(n.BlockedPeers, p) {
				return errors.New("it is in --blacklist")
			}
			return nil
		}))
	}
	if n.DHT {
		options = append(options, node.WithDHT(discovery.NewDHT()))
	}
	if n.MDNS {
		options = append(options, node.WithMDNS(&discovery.MDNS{}))
	}
	return options
}
