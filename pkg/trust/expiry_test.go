package trust

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// station is an admin's guard with a state directory, whose clock and whose peers' clocks a test sets.
type station struct {
	*managed
	token token.Network
	dir   *state.Dir
	time  time.Time
	peers []link.Info
}

func (s *station) Links() []link.Info { return s.peers }
func (*station) Readmit()             {}

func newStation(t *testing.T) *station {
	root := t.TempDir()
	network, _, err := Create(root, recovery.New())
	s := &station{token: must(network, err), dir: must(state.Open(root, network.ID(), state.RoleVPN)), time: time.Now()}
	t.Cleanup(func() { _ = s.dir.Close() })
	s.start()
	return s
}

func (s *station) start() {
	g := must(New(Config{Network: s.token, Key: s.dir.Identity(), State: s.dir, Logger: zap.NewNop()}))
	g.links, g.managed.clock, s.managed = s, func() time.Time { return s.time }, g.managed
}

func (s *station) set(now time.Time, peersBehind ...time.Duration) {
	s.time, s.peers = now, nil
	for _, offset := range peersBehind {
		s.peers = append(s.peers, link.Info{ClockOffset: offset})
	}
	s.expire()
}

func (s *station) decide(sign func(roster.Admin) (*roster.Statement, error)) *roster.Statement {
	decision := must(sign(must(s.view.Load().roster.Admin(s.config.Key, s.time))))
	return must(decision, s.Submit(decision.Text()))
}

func someKey() (crypto.PrivKey, peer.ID) {
	key, id, err := newKey()
	return must(key, err), id
}

func TestNoWrongClockPutsAnExpiryOff(t *testing.T) {
	const year = 365 * 24 * time.Hour
	s := newStation(t)
	_, contractor := someKey()
	start, end := s.time, s.time.Add(time.Hour)
	s.decide(func(a roster.Admin) (*roster.Statement, error) {
		return a.PinOn(contractor, "", roster.Terms{Until: end.UnixMilli()})
	})
	expect := func(member bool, when string) {
		t.Helper()
		if got := s.Admit(contractor) == nil; got != member {
			t.Errorf("%s, it is a member: %t", when, got)
		}
	}
	s.set(start.Add(-year), -year-2*time.Hour, -year-2*time.Hour)
	expect(false, "with this clock behind and the peers' past the end")
	s.set(start, 0, 0)
	expect(true, "with all clocks before the end")
	s.set(end, year, year, year)
	expect(false, "with peers that say it is last year")

	must(0, s.save())
	s.start()
	s.set(time.Unix(0, 0))
	expect(false, "after a start with no time")
	s.set(start, time.Second)
	expect(true, "once a member confirms that the clock had run ahead")
}

func TestARuleIsAnnouncedAndThenEnds(t *testing.T) {
	s := newStation(t)
	_, contractor := someKey()
	end := s.time.Add(30 * 24 * time.Hour).Truncate(time.Second)
	s.decide(func(a roster.Admin) (*roster.Statement, error) { return a.Pin(contractor, "", nil) })
	s.decide(func(a roster.Admin) (*roster.Statement, error) {
		return a.Apply(s.self, "rules:\n- from: any\n  to: any\n  expires: "+end.Format(time.RFC3339), nil)
	})
	for _, step := range []struct {
		left          time.Duration
		warns, allows bool
	}{{73 * time.Hour, false, true}, {71 * time.Hour, true, true}, {time.Millisecond, true, true}, {0, false, false}} {
		s.set(end.Add(-step.left))
		warns := slices.ContainsFunc(s.Warnings(), func(w health.Warning) bool { return w.Code == "rule-expiring" })
		if allows := s.Access().Accepts(contractor, policy.Target{Protocol: policy.TCP, Port: 22}); warns != step.warns || allows != step.allows {
			t.Errorf("%v before the end it warns: %t, and allows: %t", step.left, warns, allows)
		}
	}
}

func TestAVanishedMemberIsOnRecordForAMonth(t *testing.T) {
	s := newStation(t)
	secret, key := someKey()
	host, runner := someKey()
	invite := s.decide(func(a roster.Admin) (*roster.Statement, error) {
		return a.InviteOn(key, roster.Terms{Lease: time.Minute.Milliseconds()}, s.time.Add(time.Hour), 1)
	})
	join := must(s.network.Dated(must(s.network.Join(invite, secret, host, "job")), host, s.time))
	s.learn(must(s.view.Load().roster.Witness(s.config.Key, join, s.time)))
	joined := s.time
	s.set(joined.Add(time.Minute))
	s.recordDepartures()

	must(0, os.WriteFile(filepath.Join(s.dir.Path(departuresFolder), s.time.UTC().AddDate(0, 0, -1).Format(departuresLayout)), []byte(`{"version":1,"sta`), 0o600))
	s.set(joined.Add(DepartureRetention - 24*time.Hour))
	s.pruneDepartures()
	all, damaged, err := ReadDepartures(s.dir.Slot, s.network)
	if err != nil || damaged != 1 || len(all) != 1 || all[0].Statement.Under.Signer != runner || all[0].Ended-all[0].Seen != time.Minute.Milliseconds() {
		t.Fatalf("the record is %+v, with %d damaged lines: %v", all, damaged, err)
	}
	s.set(joined.Add(DepartureRetention + 25*time.Hour))
	s.pruneDepartures()
	if all, _, _ := ReadDepartures(s.dir.Slot, s.network); all != nil {
		t.Errorf("after the month it is %+v", all)
	}
}
