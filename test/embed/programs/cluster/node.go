package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"time"

	log "github.com/ipfs/go-log"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/multiformats/go-multiaddr"
	"go.yaml.in/yaml/v3"

	"example.com/programs/internal/check"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/logger"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/utils"
	"github.com/mudler/edgevpn/pkg/vpn"
)

var quiet log.StandardLogger = logger.New(log.LevelFatal)

// newTokens returns one network's token twice: as marshalled by a YAML library that
// reads yaml tags, and as by one that goes through JSON.
func newTokens() (direct, throughJSON string) {
	var secret func(int) string = utils.RandStringRunes
	network := node.YAMLConnectionConfig{
		MaxMessageSize: 20 << 20, RoomName: secret(43), Rendezvous: secret(43), MDNS: secret(43),
		OTP: node.OTP{
			DHT:    node.OTPConfig{Key: secret(43), Interval: 360, Length: 43},
			Crypto: node.OTPConfig{Key: secret(43), Interval: 9000, Length: 43},
		},
	}
	var fields map[string]any
	check.OK("read the JSON", yaml.Unmarshal(check.Must(json.Marshal(network)), &fields))
	encode := func(v any) string { return base64.StdEncoding.EncodeToString(check.Must(yaml.Marshal(v))) }
	return encode(network), encode(fields)
}

type member struct {
	host      host.Host
	ledger    *blockchain.Ledger
	addresses []string // in place of discovery, which is off
}

func (m member) id() string { return m.host.ID().String() }

// join starts a node from a literal that names every field. It stays on loopback.
func join(ctx context.Context, token string, bootstrap []string, more ...node.Option) member {
	settings := config.Config{
		NetworkToken: token, LogLevel: "fatal", Libp2pLogLevel: "fatal",
		ListenMaddrs:      []string{"/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0"},
		DHTAnnounceMaddrs: []multiaddr.Multiaddr{},
		LowProfile:        true,
		Limit:             config.ResourceLimit{Enable: true, MaxConns: 100},
		Ledger:            config.Ledger{SyncInterval: 5 * time.Second, AnnounceInterval: 5 * time.Second},
		NAT: config.NAT{
			Service: true, Map: false, RateLimit: true, RateLimitGlobal: 100, RateLimitPeer: 100, RateLimitInterval: time.Minute,
		},
		Discovery:  config.Discovery{DHT: false, MDNS: false, BootstrapPeers: bootstrap, Interval: 10 * time.Second},
		Connection: config.Connection{HolePunch: true, AutoRelay: true, MaxConnections: 1000},
	}
	var (
		options []node.Option
		tunnel  []vpn.Option
		err     error
	)
	options, tunnel, err = settings.ToOpts(quiet)
	check.OK("ToOpts", err)
	_ = tunnel
	options = append(options, services.Alive(30*time.Second, 15*time.Minute, 15*time.Minute)...)

	var n *node.Node = check.Must(node.New(append(options, more...)...))
	check.OK("Start", n.Start(ctx))
	return member{n.Host(), check.Must(n.Ledger()), n.ListenAddrs()}
}
