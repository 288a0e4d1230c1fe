package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	golog "github.com/ipfs/go-log/v2"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
)

// applied returns what the options of c add up to. No node is made.
func applied(c config.Config, log node.StandardLogger) (sum node.Config, err error) {
	c.NetworkToken = token.Generate(token.DefaultInterval).Base64()
	options, _, err := c.ToOpts(log)
	for i := 0; err == nil && i < len(options); i++ {
		err = options[i](&sum)
	}
	return sum, err
}

func TestBothShapesOfALiteralConfigMeanTheSame(t *testing.T) {
	const (
		listen    = "/ip4/127.0.0.1/tcp/4001"
		announce  = "/ip4/203.0.113.7/tcp/4001"
		bootstrap = "/ip4/203.0.113.8/tcp/4001/p2p/12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA"
	)
	one := func(text string) []ma.Multiaddr { return []ma.Multiaddr{ma.StringCast(text)} }
	all := fmt.Sprintf("[%s] [%s] [%s] true true true 1m0s", listen, announce, bootstrap)
	for name, c := range map[string]struct {
		config.Config
		want string
	}{
		"neither": {config.Config{}, "[] [] [] false false false 0s"},
		"0.35's": {config.Config{
			ListenMaddrs: []string{"", listen}, DHTAnnounceMaddrs: one(announce), NAT: config.NAT{Map: true},
			Discovery: config.Discovery{DHT: true, MDNS: true, BootstrapPeers: []string{bootstrap}, Interval: time.Minute},
		}, all},
		"Network": {config.Config{Network: config.Network{
			Listen: one(listen), Announce: one(announce), Bootstrap: one(bootstrap), DHT: true, MDNS: true, PortMapping: true, SearchInterval: time.Minute,
		}}, all},
	} {
		n, err := applied(c.Config, nil)
		if got := fmt.Sprint(n.Listen, n.Announce, n.Bootstrap, n.DHT != nil, n.MDNS != nil, n.PortMapping, n.SearchInterval); err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
	n, err := applied(config.Config{Ledger: config.Ledger{Mode: blockchain.Enforce, Lease: time.Minute, SyncInterval: time.Hour}}, nil)
	if err != nil || n.Ownership != blockchain.Enforce || n.Lease != time.Minute || n.Wire == nil {
		t.Errorf("got %v, %v, %v, %v", n.Ownership, n.Lease, n.Wire, err)
	}
}

func TestTheLogLevelsOfALiteralConfig(t *testing.T) {
	theirs := golog.Logger("library-test").Desugar().Core()
	t.Cleanup(func() { golog.SetAllLoggers(golog.LevelError) })
	core, lines := observer.New(zap.DebugLevel)
	n, err := applied(config.Config{LogLevel: "WARN", Libp2pLogLevel: "fatal"}, zap.New(core).Sugar())
	if err != nil {
		t.Fatal(err)
	}
	n.Logger.Info("dropped")
	n.Logger.Warn("kept")
	if lines.Len() != 1 || lines.All()[0].Message != "kept" || theirs.Enabled(zap.ErrorLevel) {
		t.Errorf("logged %v; libp2p logs errors: %v", lines.All(), theirs.Enabled(zap.ErrorLevel))
	}
	if n, err = applied(config.Config{LogLevel: "fatal"}, zap.New(core).Sugar()); err != nil || n.Logger.Core().Enabled(zap.ErrorLevel) {
		t.Errorf("at the level fatal, errors are logged, or: %v", err)
	}
}

func TestAnErrorNamesTheFieldOfALiteralConfig(t *testing.T) {
	for field, c := range map[string]config.Config{
		"LogLevel":       {LogLevel: "loud"},
		"Libp2pLogLevel": {Libp2pLogLevel: "loud"},
		"ListenMaddrs":   {ListenMaddrs: []string{"0.0.0.0:4001"}},
		"BootstrapPeers": {Discovery: config.Discovery{BootstrapPeers: []string{"/ip4/203.0.113.8/tcp/4001"}}},
	} {
		if _, err := applied(c, nil); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: got %v", field, err)
		}
	}
}
