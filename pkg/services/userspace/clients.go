package userspace

import (
	"net"
	"net/netip"

	"github.com/mudler/edgevpn/internal/limit"
)

// How many connections, or UDP clients, one forwarded port serves at once. A
// member has two addresses, so it can take half.
const (
	MaxClients           = 2048
	MaxClientsPerAddress = MaxClients / 4
)

// clientCount counts the clients of one forwarded port.
type clientCount struct{ open limit.Counter[netip.Addr] }

// take counts a client in, and returns what counts it out again, or nil if there are too many.
func (c *clientCount) take(client net.Addr) (free func()) {
	from, ok := client.(interface{ AddrPort() netip.AddrPort })
	if !ok { // it has gone already
		return nil
	}
	addr := from.AddrPort().Addr()
	if !c.open.Acquire(addr, MaxClientsPerAddress, MaxClients) {
		return nil
	}
	return func() { c.open.Release(addr) }
}
