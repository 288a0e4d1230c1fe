// Package underlay keeps a node's own packets out of its tunnel. Its sockets
// carry a mark, which the routes that lead into the tunnel pass over.
package underlay

import "net"

// Mark is the bit of a packet's firewall mark that keeps it out of the tunnel.
const Mark = 0x2000

// The priorities of the routing rules that send unmarked packets to the tunnel:
// without an exit node, and with one.
const (
	SubnetPriority = 5300
	ExitPriority   = 5310
)

// ExitChain names the nftables chain that holds traffic back for an exit, with or without a daemon.
const ExitChain = "beside-exit"

// Dialer returns a dialler whose sockets and DNS questions have the mark.
func Dialer() *net.Dialer { return &net.Dialer{Control: Control, Resolver: Resolver()} }
