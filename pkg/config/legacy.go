package config

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
)

func compatFlags() []cli.Flag {
	return under(categoryNode,
		onFlag("compat-035", "EDGEVPNCOMPAT035", "in an open network, also speak the protocols of EdgeVPN 0.35 to the peers that still run it"),
	)
}

// inert marks, as its usage, a flag that is accepted and changes nothing.
const inert = "has no effect"

// InertFlag is a hidden flag of 0.35 that takes a value, and that IgnoredFlags lists.
func InertFlag(name, variable string) cli.Flag {
	return &cli.StringFlag{Name: name, EnvVars: []string{variable}, Usage: inert, Hidden: true}
}

// WithLegacyFlags adds to a command's flags, hidden, those of 0.35 that it lacks.
func WithLegacyFlags(flags []cli.Flag) []cli.Flag {
	text := func(name, variable string) cli.Flag {
		return &cli.StringFlag{Name: name, EnvVars: []string{variable}, Hidden: true}
	}
	old := []cli.Flag{
		&cli.BoolFlag{Name: "privkey-cache", EnvVars: []string{"EDGEVPNPRIVKEYCACHE"}, Hidden: true},
		&cli.BoolFlag{Name: "enable-healthchecks", EnvVars: []string{"ENABLE_HEALTHCHECKS"}, Hidden: true},
		text("privkey-cache-dir", "EDGEVPNPRIVKEYCACHEDIR"),
		text("ledger-state", "EDGEVPNLEDGERSTATE"),
		text("ledger-synchronization-interval", "EDGEVPNLEDGERSYNCINTERVAL"),
		text("aliveness-healthcheck-interval", "HEALTHCHECKINTERVAL"),
		text("timeout", "EDGEVPNTIMEOUT"),
		&cli.IntFlag{Name: "concurrency", Hidden: true},
		&cli.StringSliceFlag{Name: "static-peertable", EnvVars: []string{"EDGEVPNSTATICPEERTABLE"}, Hidden: true},
	}
	for line := range strings.Lines(strings.TrimSpace(inertSwitches)) {
		words := strings.Fields(line)
		old = append(old, &cli.BoolFlag{Name: words[0], EnvVars: words[1:], Usage: inert, Hidden: true})
	}
	for line := range strings.Lines(strings.TrimSpace(inertSettings)) {
		words := strings.Fields(line)
		old = append(old, InertFlag(words[0], words[1]))
	}
	present := map[string]bool{} // Names runs a regular expression, and is too slow for an inner loop
	for _, flag := range flags {
		for _, name := range flag.Names() {
			present[name] = true
		}
	}
	return append(slices.Clip(flags), slices.DeleteFunc(old, func(o cli.Flag) bool { return present[o.Names()[0]] })...)
}

// IgnoredFlags lists the flags that were given, and tune what is not here.
func IgnoredFlags(c *cli.Context) (names []string) {
	given := c.FlagNames() // IsSet searches all flags each time
	for _, flag := range c.Command.Flags {
		if f, ok := flag.(cli.DocGenerationFlag); ok && f.GetUsage() == inert && slices.Contains(given, f.Names()[0]) {
			names = append(names, "--"+f.Names()[0])
		}
	}
	return names
}

// readLegacy reads compatFlags, and the flags of WithLegacyFlags that keep a meaning.
func readLegacy(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Compat035 = edgevpn.Compat035{
		Off: !c.Bool("compat-035"), Present: c.Bool("enable-healthchecks"), KeyCache: KeyCache(c), LedgerState: c.String("ledger-state"),
	}
	for flag, into := range map[string]*time.Duration{
		"ledger-synchronization-interval": &s.Compat035.Broadcast, "aliveness-healthcheck-interval": &s.Compat035.Heartbeat, "timeout": &s.Tunnel.Timeout,
	} {
		if text := trimmed(c, flag); text != "" && text != "0" {
			if *into = parseInterval(text); *into < time.Second {
				return invalid(flag, text, "a number of seconds, or a time such as 15s")
			}
		}
	}
	s.Tunnel.Readers = c.Int("concurrency")
	s.Tunnel.StaticPeers, err = parsePeerTable(words(c, "static-peertable"))
	return err
}

// KeyCache returns the directory that --privkey-cache names, or "" without that flag.
func KeyCache(c *cli.Context) string {
	if !c.Bool("privkey-cache") {
		return ""
	}
	home, _ := os.UserHomeDir() // without one, 0.35 uses the working directory too
	return cmp.Or(c.String("privkey-cache-dir"), filepath.Join(home, ".edgevpn"))
}

func parsePeerTable(pairs []string) (map[netip.Addr]peer.ID, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	table := map[netip.Addr]peer.ID{}
	for _, pair := range pairs {
		address, id, _ := strings.Cut(pair, ":")
		addr, badAddress := netip.ParseAddr(address)
		owner, badID := peer.Decode(id)
		if badAddress != nil || badID != nil {
			return nil, invalid("static-peertable", pair, "an IPv4 address, a colon and a peer ID")
		}
		table[addr] = owner
	}
	return table, nil
}

// The flags that tune machinery which this program does not have, each with its variable.
const (
	inertSwitches = `
autorelay                    EDGEVPNAUTORELAY
autorelay-static-only        EDGEVPNAUTORELAYSTATICONLY
bootstrap-iface              EDGEVPNBOOTSTRAPIFACE
holepunch                    EDGEVPNHOLEPUNCH
limit-enable                 LIMITENABLE
low-profile                  EDGEVPNLOWPROFILE
nat-ratelimit                EDGEVPNNATRATELIMIT
natservice                   EDGEVPNNATSERVICE
relay-service-network-only   EDGEVPN_RELAY_SERVICE_NETWORK_ONLY
transient-conn               TRANSIENTCONN
`
	inertSettings = `
aliveness-healthcheck-max-interval    HEALTHCHECKMAXINTERVAL
aliveness-healthcheck-scrub-interval  HEALTHCHECKSCRUBINTERVAL
autorelay-discovery-interval          EDGEVPNAUTORELAYDISCOVERYINTERVAL
autorelay-static-peer                 EDGEVPNAUTORELAYPEERS
channel-buffer-size                   EDGEVPNCHANNELBUFFERSIZE
connection-high-water                 EDGEVPN_CONNECTION_HIGH_WATER
connection-low-water                  EDGEVPN_CONNECTION_LOW_WATER
ledger-announce-interval              EDGEVPNLEDGERINTERVAL
limit-config-conn                     LIMITCONFIGCONNS
limit-config-conn-inbound             LIMITCONFIGCONNSINBOUND
limit-config-conn-outbound            LIMITCONFIGCONNSOUTBOUND
limit-config-fd                       LIMITCONFIGFD
limit-config-streams                  LIMITCONFIGSTREAMS
limit-config-streams-inbound          LIMITCONFIGSTREAMSINBOUND
limit-config-streams-outbound         LIMITCONFIGSTREAMSOUTBOUND
limit-file                            LIMITFILE
limit-scope                           LIMITSCOPE
max-connections                       EDGEVPNMAXCONNS
mtu                                   EDGEVPNMTU
nat-ratelimit-global                  EDGEVPNNATRATELIMITGLOBAL
nat-ratelimit-interval                EDGEVPNNATRATELIMITINTERVAL
nat-ratelimit-peer                    EDGEVPNNATRATELIMITPEER
packet-mtu                            EDGEVPNPACKETMTU
relay-service-acl-refresh             EDGEVPN_RELAY_SERVICE_ACL_REFRESH
relay-service-buffer-size             EDGEVPN_RELAY_BUFFER_SIZE
relay-service-max-circuits            EDGEVPN_RELAY_MAX_CIRCUITS
relay-service-max-data                EDGEVPN_RELAY_MAX_DATA
relay-service-max-duration            EDGEVPN_RELAY_MAX_DURATION
relay-service-reservation-ttl         EDGEVPN_RELAY_RESERVATION_TTL
whitelist                             EDGEVPNWHITELIST
`
)
