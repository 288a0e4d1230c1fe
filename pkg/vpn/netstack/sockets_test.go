package netstack

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns two stacks on one wire, at 10.1.0.1 and 10.1.0.2.
func pair(t *testing.T) [2]*Stack {
	stacks, _ := wired(t, nil)
	return stacks
}

func TestClientsThatNeverReadLeaveABoundedNumberOfClosedConnections(t *testing.T) {
	stacks := pair(t)
	server, client := stacks[0], stacks[1]
	must(t, convert(client.stack.SetTransportProtocolOption(tcp.ProtocolNumber,
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: tcp.MinBufferSize, Max: tcp.MinBufferSize})))
	server.orphans.limit = 8
	listener, err := server.ListenTCP(netip.AddrPortFrom(netip.Addr{}, 80))
	must(t, err)

	answer := make([]byte, 4*tcp.MinBufferSize)
	leave := func(to netip.AddrPort) net.Conn {
		c, err := client.DialTCP(t.Context(), to)
		must(t, err)
		accepted, err := listener.Accept()
		must(t, err)
		_, err = accepted.Write(answer)
		must(t, errors.Join(err, accepted.Close(), accepted.Close()))
		return c
	}
	must(t, errors.Join(server.addAddress(netip.MustParsePrefix("fd00::1/64")), client.addAddress(netip.MustParsePrefix("fd00::2/64"))))
	bystander := leave(netip.MustParseAddrPort("[fd00::1]:80"))
	var clients []net.Conn
	for range server.orphans.limit - 1 + 10 {
		clients = append(clients, leave(netip.MustParseAddrPort("10.1.0.1:80")))
	}
	if got, err := io.ReadAll(bystander); len(got) != len(answer) {
		t.Errorf("the one connection of another address gave %d bytes and %v", len(got), err)
	}
	if got, err := io.ReadAll(clients[9]); err == nil {
		t.Errorf("a connection beyond the limit was kept, and gave %d bytes", len(got))
	}
	if got, err := io.ReadAll(clients[10]); len(got) != len(answer) {
		t.Errorf("a connection within the limit gave %d bytes and %v", len(got), err)
	}
}
