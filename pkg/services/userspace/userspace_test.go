package userspace_test

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/address"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func joinTwo(t *testing.T) (a, b *userspace.Network) {
	var networks []*userspace.Network
	for i, n := range nodetest.Nodes(t, 2) {
		fixed := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, 0, byte(i + 1)}), 24)
		network, err := userspace.Join(n, userspace.Config{Address: address.Config{Fixed: fixed}})
		meshtest.Must(t, err)
		t.Cleanup(func() { meshtest.Must(t, network.Close()) })
		networks = append(networks, network)
	}
	return networks[0], networks[1]
}

func TestListenAndDial(t *testing.T) {
	a, b := joinTwo(t)
	meshtest.Must(t, b.Names.Publish("wiki.edgevpn.internal", dns.Records{"CNAME": "node1.edgevpn.internal."}))
	nodetest.Wait(t, "the nodes to know each other", func() bool {
		addrs, _ := a.Names.Directory().Addresses("wiki.edgevpn.internal")
		return len(addrs) == 2 && a.Tunnel.Reaches(b.Addresses()[0]) && b.Tunnel.Reaches(a.Addresses()[0])
	})

	listener, err := b.Listen("tcp", ":80")
	meshtest.Must(t, err)
	for _, c := range []struct {
		network, address string
		from             netip.Addr
	}{
		{"tcp", "10.1.0.2:80", a.Addresses()[0]}, {"tcp", "NODE1:80", a.Addresses()[0]}, {"tcp6", "wiki.edgevpn.internal.:80", a.Addresses()[1]},
	} {
		client, err := a.Dial(c.network, c.address)
		meshtest.Must(t, err)
		server, err := listener.Accept()
		meshtest.Must(t, err)
		if got := netip.MustParseAddrPort(server.RemoteAddr().String()).Addr(); got != c.from {
			t.Errorf("%s sees its client at %v, want %v", c.address, got, c.from)
		}
		services.Abort(server)
		if _, err := io.ReadAll(client); err == nil {
			t.Errorf("an abort by %s reads as an orderly end", c.address)
		}
		client.Close()
	}

	socket, err := b.ListenPacket("udp", ":53")
	meshtest.Must(t, err)
	defer socket.Close()
	client, err := a.Dial("udp", "node1:53")
	meshtest.Must(t, err)
	defer client.Close()
	_, err = client.Write([]byte("ping"))
	meshtest.Must(t, errors.Join(err, socket.SetDeadline(time.Now().Add(nodetest.Patience))))
	if n, _, err := socket.ReadFrom(make([]byte, 9)); n != 4 {
		t.Errorf("a datagram arrived with %d bytes and %v", n, err)
	}

	for address, want := range map[string]protocol.RefusalCode{
		"node1:81": protocol.RefusedClosedPort, "nobody.edgevpn.internal:80": protocol.RefusedTarget,
		"10.1.0.3:80": protocol.RefusedNoRoute, "127.0.0.1:80": protocol.RefusedNoRoute,
	} {
		if _, err := a.Dial("tcp", address); err == nil || services.CodeOf(services.DialRefusal(address, err)) != want {
			t.Errorf("dialling %s gave %v, want %s", address, err, want)
		}
	}
	if _, err := b.Listen("tcp", ":80"); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second listener gave %v", err)
	}
	meshtest.Must(t, b.Close())
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed network's listener gave %v", err)
	}
}

func TestOneAddressCannotFillAForwardedPortOrTheLog(t *testing.T) {
	a, b := joinTwo(t)
	nodetest.Wait(t, "the nodes to know each other", func() bool { return a.Tunnel.Reaches(b.Addresses()[0]) && b.Tunnel.Reaches(a.Addresses()[0]) })
	greeter, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	meshtest.Must(t, err)
	defer greeter.Close()
	go func() {
		for c, err := greeter.Accept(); err == nil; c, err = greeter.Accept() {
			defer c.Close()
			_, _ = c.Write([]byte{1})
		}
	}()
	core, logged := observer.New(zap.WarnLevel)
	server, err := userspace.Serve(b.Network, userspace.Gateway{Forwards: []userspace.Forward{{Port: 80, Local: netip.MustParseAddrPort(greeter.Addr().String()).Port()}}}, zap.New(core))
	meshtest.Must(t, err)
	defer server.Close()

	var last net.Conn
	served := func(to netip.Addr) bool {
		c, err := a.Dial("tcp", netip.AddrPortFrom(to, 80).String())
		if err != nil {
			return false
		}
		if _, err = c.Read(make([]byte, 1)); err == nil {
			last = c
		}
		return err == nil
	}
	for i := range userspace.MaxClientsPerAddress + 1 {
		if got := served(b.Addresses()[0]); got != (i < userspace.MaxClientsPerAddress) {
			t.Fatalf("connection %d is served: %v", i, got)
		}
	}
	services.Abort(last)
	nodetest.Wait(t, "the place to be free again", func() bool { return served(b.Addresses()[0]) })
	if !served(b.Addresses()[1]) {
		t.Error("another address is refused too")
	}
	greeter.Close()
	for range 2 {
		served(b.Addresses()[1])
	}
	if logged.Len() != 1 {
		t.Errorf("two connections to a closed port gave %d warnings", logged.Len())
	}
}
