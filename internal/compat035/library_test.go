package compat035_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	log "github.com/ipfs/go-log"
	"github.com/libp2p/go-libp2p/core/host"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/discovery"
	"github.com/mudler/edgevpn/pkg/logger"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// The names of 0.35's library that the tests below do not call, with their types.
var (
	_ func(bool, bool, string, *discovery.DHT, *discovery.MDNS) node.Option = node.FromYaml
	_ func(*node.Node) host.Host                                            = (*node.Node).Host
	_ func(node.YAMLConnectionConfig) string                                = node.YAMLConnectionConfig.YAML
	_ func(*node.Config) error                                              = node.WithPrivKey([]byte{})

	_ = [...]func(string) vpn.Option{vpn.WithInterfaceName, vpn.WithInterfaceAddress, vpn.WithRouterAddress, vpn.WithTimeout}
	_ = [...]func(int) vpn.Option{vpn.WithInterfaceMTU, vpn.WithPacketMTU, vpn.WithConcurrency}

	_ func(*vpn.Config) error                                        = vpn.NetLinkBootstrap(true)
	_ func(*blockchain.Ledger) map[string]map[string]blockchain.Data = (*blockchain.Ledger).CurrentData
	_ func(string, string, any) error                                = client.NewClient(client.WithHost("unix://socket")).Put
	_ func(string, string) (blockchain.Data, error)                  = client.NewClient().GetBucketKey
)

// embed makes a node as a program for 0.35 does, on loopback.
func embed(t *testing.T, token string, more ...node.Option) *node.Node {
	t.Helper()
	var quiet log.StandardLogger = logger.New(log.LevelFatal)
	n := must(node.New(append([]node.Option{
		node.Logger(quiet), node.MaxMessageSize(2 << 20), nil, node.FromBase64(false, false, token, discovery.NewDHT(), &discovery.MDNS{}),
		node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1"),
	}, more...)...))(t)
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func TestAProgramSharesALedgerAndAService(t *testing.T) {
	m := newMixed(t)
	m.Token = *node.GenerateNewConnectionData(200)
	target, alive := webServer(t), services.Alive(5*time.Second, time.Minute, time.Minute)
	spare := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	local := spare.Addr().String()
	spare.Close()

	server := embed(t, m.Token.Base64(), slices.Concat(alive, services.RegisterService(logger.New(log.LevelFatal), time.Second, "web", target),
		[]node.Option{node.WithNetworkService(func(ctx context.Context, _ node.Config, _ *node.Node, l *blockchain.Ledger) error {
			l.Announce(ctx, time.Second, func() { l.Add(notes, map[string]any{"announced": 1}) })
			l.Persist(ctx, time.Second, time.Minute, notes, "persisted", 2)
			return nil
		})})...)
	must(0, server.Start(t.Context()))(t)
	user := embed(t, m.Token.Base64(), nodetest.Bootstrap(server), node.WithNetworkService(services.ConnectNetworkService(time.Second, "web", local)))
	watcher := embed(t, m.Token.Base64(), append(alive, nodetest.Bootstrap(server))...)
	must(0, user.Start(t.Context()))(t)
	must(0, watcher.Start(t.Context()))(t)
	old := m.old(standin.Config{Mode: "off"}, "", server)

	ledger := must(user.Ledger())(t)
	m.wait("the values", func() bool {
		var persisted int
		value, _ := ledger.GetKey(notes, "persisted")
		return value.Unmarshal(&persisted) == nil && persisted == 2 && old.Get(notes, "announced") == "1" && valueAt(user, protocol.ServicesBucket, "web") != ""
	})
	m.wait("all four to be available", func() bool { return len(services.AvailableNodes(ledger, time.Minute)) == 4 && old.Live(watcher.ID()) })
	c := must(net.Dial("tcp", local))(t)
	defer c.Close()
	fmt.Fprintf(c, webRequest, target)
	answer, err := io.ReadAll(c)
	wantPage(t, string(answer), err)

	must(0, server.Close())(t)
	m.wait("the service to go with its node", func() bool { return valueAt(user, protocol.ServicesBucket, "web") == "" })
}

func TestAProgramRegistersAnOwnedBucketWithOneRow(t *testing.T) {
	m := newMixed(t)
	row := node.WithPolicy("locks", blockchain.BucketPolicy{Owned: true})
	owner, other := m.Start("owner", row), m.Start("other", row)
	m.hold(owner, "locks", "door", 1)
	m.wait("the claim", func() bool { return valueAt(other, "locks", "door") == "1" })
	if err := nodetest.Ledger(other).Delete("locks", "door"); !errors.Is(err, merge.NotOwner) {
		t.Errorf("deleting another's key gave %v", err)
	}
}

func TestAProgramRunsTheVPNOnADeviceOfItsOwn(t *testing.T) {
	m := newMixed(t)
	settings := config.Config{NetworkToken: m.Token.Base64(), Address: "10.1.0.1/24"}
	options, tunnel, err := settings.ToOpts(logger.New(log.LevelFatal))
	must(0, err)(t)
	device, ours := net.Pipe()
	n := embed(t, "", slices.Concat(options, must(vpn.Register(append(tunnel, vpn.WithInterface(device), vpn.Logger(logger.New(log.LevelFatal)))...))(t))...)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := n.Start(t.Context()); err != nil || t.Context().Err() == nil {
			t.Errorf("Start must block while the VPN runs: %v", err)
		}
	})
	m.waitOwner(n, "10.1.0.1", n.ID())
	oldDevice, theirs := net.Pipe()
	defer theirs.Close()
	old := m.old(standin.Config{Mode: "off", Address: "10.1.0.2", Device: oldDevice}, "", n)

	for _, c := range []struct {
		from, to net.Conn
		packet   string
	}{
		{ours, theirs, "\x45\x00\x00\x16\x00\x00\x00\x00\x40\xfd\x65\xe7\x0a\x01\x00\x01\x0a\x01\x00\x02hi"},
		{theirs, ours, "\x45\x00\x00\x16\x00\x00\x00\x00\x40\xfd\x65\xe7\x0a\x01\x00\x02\x0a\x01\x00\x01ho"},
	} {
		m.waitSeen(old, "10.1.0.1", n)
		m.wait("a packet to cross", func() bool {
			_, _ = io.WriteString(c.from, c.packet)
			_ = c.to.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
			got := make([]byte, 100)
			size, _ := c.to.Read(got)
			return string(got[:size]) == c.packet
		})
	}
}
