package upgrade

import (
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAReleasedMemberGetsNothingThatItCannotRead(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN(lab.MTU(9000))
	a, b := l.Host("a", lan).Daemon("--address", "10.1.0.1/24"), l.Host("b", lan).Daemon("--address", "10.1.0.2/24", "--multicast")
	old := l.Host("old", lan).Daemon("--address", "10.1.0.3/24")
	old.Binary = l.Released()
	l.StartAll(a, b, old)
	for _, d := range []*lab.Daemon{old, b} {
		a.Host.WaitPing(d.IPv4(), lab.Patience)
		a.WaitPath(d, "direct", lab.Patience)
	}
	// The released member has had as long as the other needs.
	l.Wait("jumbo datagrams to the upgraded member", lab.Patience, func() bool {
		a.Host.Copy(old.Host, old.IPv4(), 1<<20)
		a.Host.Copy(b.Host, b.IPv4(), 1<<20)
		return a.Status().Counters["tunnel_jumbo_datagrams"] > 0
	})
	a.Host.Copy(old.Host, old.IPv4(), 1<<20)
	old.Host.Copy(a.Host, a.IPv4(), 1<<20)
	// It stores a member's groups like any other part of its entry, and is in none.
	b.WaitFor("its groups", lab.Patience, func(s lab.Status) bool { return s.Joined(b.ID(), "10.1.0.255") })
	l.WaitSettled(lab.Patience, a, b, old)
	if b.Status().Joined(old.ID(), "10.1.0.255") {
		t.Error("the released member would be sent broadcasts")
	}
	if got := old.Status().Counters["tunnel_drop_malformed"]; got != 0 {
		t.Errorf("the released member could not read %d datagrams", got)
	}
	if s := a.Status(); s.Peer(old.ID()).Handshake != "classical" || s.Peer(b.ID()).Handshake != "hybrid" {
		t.Errorf("the handshakes are %q with the released member and %q with the other", s.Peer(old.ID()).Handshake, s.Peer(b.ID()).Handshake)
	}
}
