package legacy

import (
	"slices"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// fleet is three machines on one LAN.
type fleet []*machine

// step restarts one machine while the other two ping each other, and fails if they lose a packet.
func (f fleet) step(what string, restarting int, restart func(*machine)) {
	m := f[restarting]
	m.t.Helper()
	rest := slices.Delete(slices.Clone(f), restarting, restarting+1)
	pinger := rest[0].StartPing(rest[1].address, pingInterval)
	pinger.WaitReplies(1, lab.Patience)
	restart(m)
	waitMesh(f...)
	pinger.WaitReplies(10, lab.Patience) // over a period of the stand-ins' broadcasts
	if stats := pinger.Stop(); stats.Lost > 0 {
		m.t.Errorf("while %s went to %s, %s and %s lost pings: %+v", m.Name, what, rest[0].Name, rest[1].Name, stats)
	}
}

func TestWholeRolloutAndBack(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, mode       string
		cachedKeys       bool
		upgrade, enforce []int
	}{
		{"off with throwaway identities", "off", false, []int{0, 1, 2}, []int{2, 0, 1}},
		{"off with cached keys", "off", true, []int{2, 1, 0}, []int{0, 1, 2}},
		{"observe with throwaway identities", "observe", false, []int{1, 2, 0}, []int{1, 0, 2}},
		{"enforce with cached keys", "enforce", true, []int{0, 2, 1}, []int{2, 1, 0}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Large)
			lan := l.LAN()
			f := fleet{newMachine(t, l, lan, 1), newMachine(t, l, lan, 2), newMachine(t, l, lan, 3)}
			for _, m := range f {
				if c.cachedKeys {
					m.cacheKey()
				}
				m.runOld(c.mode)
			}
			waitMesh(f...)

			for _, i := range c.upgrade {
				former := f[i].id()
				f.step("observe", i, func(m *machine) { m.runNew("observe") })
				if kept := f[i].id() == former; kept != c.cachedKeys {
					t.Errorf("%s was %s, and is now %s", f[i].Name, former, f[i].id())
				}
				f.waitVerdict(f[i], c.mode == "off")
			}
			for _, i := range c.enforce {
				f.step("enforce", i, func(m *machine) { m.runNew("enforce") })
			}
			pinger := f[0].StartPing(f[1].address, pingInterval)
			f[0].running.WaitPath(f[1].running, "direct", lab.Patience)
			pinger.Stop()

			for _, i := range c.upgrade {
				f.step("observe again", i, func(m *machine) { m.runNew("observe") })
			}
			for _, i := range c.enforce {
				f.step("0.35 again", i, func(m *machine) { m.runOld(c.mode) })
			}
		})
	}
}

// The old peer and the upgraded one both enforce, so neither can tell the heir from a thief.
func TestHeirOfAThrowawayIdentityWaitsOutTheLease(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	f := fleet{
		newMachine(t, l, lan, 1).runOld("enforce", "-ownership-ttl=10s"),
		newMachine(t, l, lan, 2).runNew("enforce", "--ownership-ttl=10"),
		newMachine(t, l, lan, 3).runOld("enforce", "-ownership-ttl=10s"),
	}
	waitMesh(f...)
	f.step("observe", 2, func(m *machine) {
		m.runNew("observe", "--ownership-ttl=10")
		wantWords(t, m.running.WaitWarning("address-waiting", lab.Patience), "10.1.0.3", "in about")
	})
	f[2].running.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("address-waiting") == "" })
}

// waitVerdict waits until an upgraded machine names those that are in the way, and only those.
func (f fleet) waitVerdict(m *machine, unsigned bool) {
	m.t.Helper()
	var want []string
	for _, other := range f {
		if other.old && unsigned {
			want = append(want, other.id())
		}
	}
	slices.Sort(want)
	m.running.WaitFor("the rollout's verdict", lab.Patience, func(s lab.Status) bool {
		r := rolloutOf(s)
		return r.Safe == (want == nil) && slices.EqualFunc(r.InTheWay, want, func(b struct{ ID string }, id string) bool { return b.ID == id })
	})
	if want == nil {
		want = []string{" safe to enforce;"}
	} else {
		want = append(want, "not safe to enforce yet")
	}
	wantWords(m.t, m.running.CLI("status"), want...)
}
