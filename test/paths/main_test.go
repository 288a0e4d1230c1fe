// Package paths checks, behind real NATs and firewalls, that members get the
// best path there is and keep it through changes.
package paths

import (
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

const (
	// trickle keeps an endless copy from starving the other tests.
	trickle = 20_000_000
	// pingInterval is frequent enough to keep a session busy.
	pingInterval = 50 * time.Millisecond
)

// world is the lab's Internet with one public member, which every other member
// has as its bootstrap peer.
type world struct {
	*lab.Lab
	t testing.TB
	r *lab.Daemon
}

func newWorld(t *testing.T, relayArgs ...string) *world {
	t.Parallel()
	l := lab.New(t)
	return &world{l, t, l.Host("r", l.Internet()).Start(append([]string{"--address", "10.1.0.100/24"}, relayArgs...)...)}
}

// behind returns a host behind a NAT of its own.
func (w *world) behind(name string, kind lab.NATKind, opts ...lab.NetOption) *lab.Host {
	return w.Host(name, w.NAT(w.Internet(), kind, opts...).LAN)
}

// pair starts members on two hosts, and waits until they know of each other.
func (w *world) pair(hostA, hostB *lab.Host) (a, b *lab.Daemon) {
	w.t.Helper()
	a = hostA.Daemon("--address", "10.1.0.1/24", w.r.Bootstrap())
	b = hostB.Daemon("--address", "10.1.0.2/24", w.r.Bootstrap())
	w.StartAll(a, b)
	w.WaitSettled(lab.Patience, w.r, a, b)
	return a, b
}

// waitPath pings from a to b until both send by that sort of path.
func waitPath(a, b *lab.Daemon, path string, within time.Duration) {
	pinger := a.Host.StartPing(b.IPv4(), pingInterval)
	defer pinger.Stop()
	deadline := time.Now().Add(within)
	a.WaitPath(b, path, time.Until(deadline))
	b.WaitPath(a, path, time.Until(deadline))
	pinger.WaitReplies(1, lab.Patience)
}

// copyBothWays sends checksummed data in each direction.
func copyBothWays(a, b *lab.Daemon, size int64) {
	a.Host.Copy(b.Host, b.IPv4(), size)
	b.Host.Copy(a.Host, a.IPv4(), size)
}

func relayedBytes(d *lab.Daemon) uint64 { return d.Status().Counters["tunnel_relayed_bytes"] }

// withoutBBR is for a sender that will lose its large packets for a moment. BBR, which
// may be the machine's default, takes that for a policer and crawls for half a minute.
func withoutBBR(sender *lab.Host) { sender.Sysctl("net.ipv4.tcp_congestion_control", "reno") }
