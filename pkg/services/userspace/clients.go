package userspace

import (
	"net"
	"net/netip"
	"sync"
)

// How many connections, or UDP clients, one forwarded port serves at once. A
// member has two addresses, so it can take half.
const (
	MaxClients           = 2048
	MaxClientsPerAddress = MaxClients / 4
)

// clientCount counts the clients of one forwarded port.
type clientCount struct {
	mu        sync.Mutex
	taken     int
	byAddress map[netip.Addr]int
}

// take counts a client in, and returns what counts it out again, or nil if there are too many.
func (p *clientCount) take(client net.Addr) (free func()) {
	from, ok := client.(interface{ AddrPort() netip.AddrPort })
	if !ok { // it has gone already
		return nil
	}
	addr := from.AddrPort().Addr()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken == MaxClients || p.byAddress[addr] == MaxClientsPerAddress {
		return nil
	}
	if p.byAddress == nil {
		p.byAddress = map[netip.Addr]int{}
	}
	p.taken++
	p.byAddress[addr]++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.taken--
		if p.byAddress[addr]--; p.byAddress[addr] == 0 {
			delete(p.byAddress, addr)
		}
	}
}
