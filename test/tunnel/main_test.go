// Package tunnel tests the VPN's main job with real daemons: hosts that share a
// token find each other and carry traffic, and nobody else can take part in it.
package tunnel

import (
	"net/netip"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	device = "edgevpn0"

	addressA = "10.1.0.1/24"
	addressB = "10.1.0.2/24"
	addressC = "10.1.0.3/24"
)

func ip(prefix string) netip.Addr { return netip.MustParsePrefix(prefix).Addr() }

// startPair starts two members on the LAN, and waits until datagrams flow
// between them.
func startPair(l *lab.Lab, lan *lab.Net, opts ...lab.HostOption) (a, b *lab.Daemon) {
	a = l.Host("a", lan, opts...).Daemon("--address", addressA)
	b = l.Host("b", lan, opts...).Daemon("--address", addressB)
	l.StartAll(a, b)
	waitPath(a, b, "direct")
	return a, b
}

// waitPath opens a session, and waits until both ends send over that path.
func waitPath(a, b *lab.Daemon, path string) {
	a.Host.WaitPing(b.IPv4(), lab.Patience)
	a.WaitPath(b, path, lab.Patience)
	b.WaitPath(a, path, lab.Patience)
}
