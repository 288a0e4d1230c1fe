package config

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

func networkFlags() []cli.Flag {
	flags := under("Connectivity",
		optionalFlag("port", "EDGEVPNPORT", "picked once and remembered", "listen on UDP and TCP `PORT`"),
		listFlag("listen-maddrs", "EDGEVPNLISTENMADDRS", "listen on `MULTIADDR` and not on every address, such as /ip4/0.0.0.0/tcp/443/ws"),
		&cli.StringSliceFlag{
			Name: "announce-maddrs", Aliases: []string{"dht-announce-maddrs"},
			EnvVars: []string{"EDGEVPNANNOUNCEMADDRS", "EDGEVPNDHTANNOUNCEMADDRS"},
			Usage:   "tell others that `MULTIADDR` leads here, as a forwarded port does",
		},
		&cli.StringSliceFlag{
			Name: "discovery-bootstrap-peers", EnvVars: []string{"EDGEVPNBOOTSTRAPPEERS"},
			DefaultText: "the public DHT's",
			Usage:       "dial the member, DHT server or relay at `MULTIADDR`, which ends in /p2p/ID",
		},
		onFlag("dht", "EDGEVPNDHT", "find members through the DHT"),
		onFlag("mdns", "EDGEVPNMDNS", "find members on the LAN"),
		optionalFlag("discovery-interval", "EDGEVPNDHTINTERVAL", "rarely, once members are found", "search the DHT at least every `SECONDS`"),
		onFlag("natmap", "EDGEVPNNATMAP", "ask the router to forward the port, by NAT-PMP, PCP or UPnP"),
		&cli.BoolFlag{
			Name: "relay", Aliases: []string{"relay-service"},
			EnvVars: []string{"EDGEVPNRELAY", "EDGEVPN_RELAY_SERVICE"}, Value: true,
			Usage: "pass on encrypted traffic for members that cannot reach each other",
		},
		optionalFlag("relay-rate", "EDGEVPNRELAYRATE", "no cap", "relay at most `RATE`, such as 50mbit"),
		listFlag("blacklist", "EDGEVPNBLACKLIST", "never connect to or accept `SUBNET`, which may also be one address or a peer ID"),
	)
	return append(flags, under(categoryLog,
		presetFlag("libp2p-log-level", "EDGEVPNLIBP2PLOGLEVEL", "fatal", "log libp2p's own messages from `LEVEL` up"),
	)...)
}

func readNetwork(c *cli.Context, s *edgevpn.Config) (err error) {
	n := &s.Network
	n.NoDHT, n.NoMDNS, n.NoPortMapping, n.NoRelay = !c.Bool("dht"), !c.Bool("mdns"), !c.Bool("natmap"), !c.Bool("relay")
	if text := trimmed(c, "port"); text != "" {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return invalid("port", text, "a number from 1 to 65535")
		}
		n.Port = uint16(port)
	}
	for _, list := range []struct {
		flag, example string
		into          *[]ma.Multiaddr
	}{
		{"listen-maddrs", "/ip4/0.0.0.0/udp/4001/quic-v1 or /ip4/0.0.0.0/tcp/443/ws", &n.Listen},
		{"announce-maddrs", "/ip4/203.0.113.7/udp/4001/quic-v1 or /dns/vpn.example.org/tcp/443", &n.Announce},
		{"discovery-bootstrap-peers", "those that `edgevpn status` lists on that node", &n.Bootstrap},
	} {
		if *list.into, err = parseList(list.flag, addressList(c, list.flag), "a multiaddress, such as "+list.example, ma.NewMultiaddr); err != nil {
			return err
		}
	}
	if text := trimmed(c, "discovery-interval"); text != "" {
		if n.SearchInterval = parseInterval(text); n.SearchInterval == 0 {
			return invalid("discovery-interval", text, "a number of seconds, or a time such as 12m")
		}
	}
	var ok bool
	if n.RelayRate, ok = parseBitRate(trimmed(c, "relay-rate")); !ok {
		return invalid("relay-rate", trimmed(c, "relay-rate"), "a rate of at least 100kbit, such as 50mbit or 1gbit, or 0 for no cap")
	}
	for _, text := range addressList(c, "blacklist") {
		if subnet, err := parseRange(text); err == nil {
			n.BlockedSubnets = append(n.BlockedSubnets, subnet)
		} else if id, err := peer.Decode(text); err == nil {
			n.BlockedPeers = append(n.BlockedPeers, id)
		} else {
			return invalid("blacklist", text, "a subnet such as 192.168.5.0/24, an address or a peer ID")
		}
	}
	return nil
}

// addressList lets a list be pasted over lines, or with its quotes.
func addressList(c *cli.Context, flag string) []string {
	return strings.FieldsFunc(strings.Join(c.StringSlice(flag), ","), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(",\"'\ufeff", r)
	})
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
	return int64(number), number >= 1 && number <= 1e15
}
