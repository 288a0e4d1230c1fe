package upgrade

import (
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestPingClaimsLessOfAReleasedMember(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web := l.Host("web", l.Internet())
	web.Listen("tcp", ":80")
	old := l.Host("old", l.Internet()).Daemon("--advertise-exit")
	old.Binary = l.Released()
	old.Start().Host.Listen("tcp", ":22")
	old.Host.Firewall("input", "tcp dport 30 drop", "tcp dport 31 reject")
	laptop := l.Host("laptop", l.Internet()).Start(old.Bootstrap(), "--exit-node", old.ID())
	for _, target := range []string{netip.AddrPortFrom(old.IPv4(), 22).String(), "old:22", netip.AddrPortFrom(web.IPv4(), 80).String(), netip.AddrPortFrom(web.IPv6(), 80).String()} {
		l.Wait(target+" to be open", lab.Patience, func() bool { return laptop.Try("ping", target).OK() })
	}

	const doubt = "note: old runs an earlier release"
	var all sync.WaitGroup
	for target, want := range map[string][]string{
		"old:23": {"refused: ", "either nothing listens", doubt},
		netip.AddrPortFrom(old.IPv4(), 30).String(): {"no-answer: ", doubt},
		"old:31": {"firewall-rejects: "},
		netip.AddrPortFrom(web.IPv4(), 81).String(): {"pong from old", "refused: "},
	} {
		all.Go(func() {
			got := laptop.Try("ping", target)
			for _, words := range want {
				if got.OK() || !strings.Contains(got.Stdout, words) {
					t.Errorf("%s: want a failure with %q, got %v", target, words, got)
				}
			}
		})
	}
	if got := laptop.CLI("netcheck"); !strings.Contains(got, "an earlier release") || !strings.Contains(got, "runs on old") {
		t.Errorf("netcheck does not name the old member:\n%s", got)
	}
	all.Wait()
}
