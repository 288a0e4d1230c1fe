// Package daemontest runs whole daemons inside a test's own process, on loopback alone.
package daemontest

import (
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

// Config returns the settings of a silent daemon in userspace, with the DHT, mDNS, port mapping and the resolver off.
func Config(t testing.TB, network token.Network, name string) edgevpn.Config {
	return edgevpn.Config{
		Token: network, Mode: edgevpn.Userspace, Name: name, StateDir: t.TempDir(), Logger: zap.NewNop(), DNS: edgevpn.DNS{Off: true},
		Network: edgevpn.Network{NoDHT: true, NoMDNS: true, NoPortMapping: true, Listen: []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")}},
	}
}

// WithAPI returns the settings of a daemon of a new network, with no tunnel, and with the API on a free port.
func WithAPI(t testing.TB, name, bearer string) edgevpn.Config {
	c := Config(t, token.Generate(token.DefaultInterval), name)
	c.Mode, c.API = edgevpn.Client, edgevpn.API{Enabled: true, Listen: "127.0.0.1:0", Token: bearer}
	return c
}

// Start starts a daemon that is closed when the test ends.
func Start(t testing.TB, c edgevpn.Config) *edgevpn.Daemon {
	t.Helper()
	d, err := edgevpn.Start(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() }) // a test that expects an error from it asks itself
	return d
}
