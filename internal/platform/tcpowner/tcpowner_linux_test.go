package tcpowner

import (
	"net"
	"net/netip"
	"os"
	"testing"
)

func TestOnlyAnOpenSocketHasAnOwner(t *testing.T) { testOwners(t, Lookup) }

func TestTheTableServesAKernelWithoutDiagnostics(t *testing.T) { testOwners(t, lookupInTable) }

func testOwners(t *testing.T, lookup func(client, server netip.AddrPort) (int, error)) {
	t.Helper()
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		client, server := netip.MustParseAddrPort(conn.LocalAddr().String()), netip.MustParseAddrPort(l.Addr().String())
		if uid, err := lookup(client, server); err != nil || uid != os.Geteuid() {
			t.Errorf("%v belongs to %d (%v), want %d", client, uid, err, os.Geteuid())
		}
		if uid, err := lookup(netip.AddrPortFrom(client.Addr().Next(), client.Port()), server); err == nil {
			t.Errorf("the same port at another address belongs to %d", uid)
		}
		if uid, err := lookup(server, netip.AddrPortFrom(server.Addr(), 1)); err == nil {
			t.Errorf("the listener of %d passes for a connection", uid)
		}
		_ = conn.Close()
		if uid, err := lookup(client, server); err == nil {
			t.Errorf("a closed socket belongs to %d", uid)
		}
	}
}
