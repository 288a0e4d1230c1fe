package trust

import (
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// expiryInterval is how often the clock is read, since a timer knows nothing of one that is set, or of a sleep.
	expiryInterval = time.Second
	// absenceGap is the pause between two readings which shows that the node was not running.
	absenceGap = 10 * time.Second
	// agreeingClocks is how far apart two clocks may be for one to confirm the other.
	agreeingClocks = 2 * time.Minute

	// An expiry is announced for the last quarter of what it ends, within these bounds.
	shortestNotice, longestNotice = time.Hour, 72 * time.Hour
)

// expiryClock tells the time by which things end. That is the later of this node's clock and the
// median, so that no number of peers can put an end off. It does not go back over a deadline
// unless a member's clock agrees, so that a host which starts with no time revives nothing.
// All its times are Unix milliseconds.
type expiryClock struct {
	behind time.Duration // this node's clock, against the median
	passed int64         // the latest deadline that this node's own clock has reached
	read   int64         // the last reading of that
	awake  int64         // since when the readings have had no gap
}

func (c *expiryClock) now(own time.Time) int64 {
	last := c.read
	c.read = own.UnixMilli()
	now := max(own.Add(c.behind).UnixMilli(), c.passed)
	if max(c.read-last, last-c.read) > absenceGap.Milliseconds() {
		c.awake = now
	}
	return now
}

func (c *expiryClock) pass(deadlines []int64) {
	for _, deadline := range deadlines {
		if deadline <= c.read {
			c.passed = max(c.passed, deadline)
		}
	}
}

// expire ends what is due to end, renews what this node must, and returns when to call it again.
func (m *managed) expire() time.Duration {
	behind := max(m.now().Sub(m.clock()), 0).Truncate(time.Second)
	confirmed := slices.ContainsFunc(m.links.Links(), func(l link.Info) bool { return l.ClockOffset.Abs() < agreeingClocks })
	m.mu.Lock()
	if m.expiry.behind = behind; confirmed {
		m.expiry.passed = min(m.expiry.passed, m.clock().UnixMilli())
	}
	m.mu.Unlock()

	var now int64
	if err := m.declare(func(r *roster.Roster) (*roster.Statement, error) { now = r.Time(); return r.Renew(m.config.Key) }); err != nil {
		m.config.Logger.Warn("cannot renew this ephemeral membership", zap.Error(err))
	}
	wait := expiryInterval.Milliseconds()
	for _, deadline := range m.view.Load().deadlines {
		if deadline > now {
			wait = min(wait, deadline-now)
		}
	}
	return time.Duration(wait) * time.Millisecond
}

// tally has an admin's node tell the others how often each ephemeral invite has been used.
func (m *managed) tally() (err error) {
	if r := m.view.Load().roster; r.Appointment(m.self) == nil || len(r.Memory().Counts) == 0 {
		return nil
	}
	m.update(func(r *roster.Roster) *roster.Roster {
		var admin roster.Admin
		var due []*roster.Statement
		if admin, err = r.Admin(m.config.Key, time.UnixMilli(r.Time())); err == nil {
			due, err = admin.Tallies()
		}
		m.outbox = append(m.outbox, due...)
		return r.With(due...)
	})
	return err
}

// soon reports whether it is time to announce the end of something that began at since.
func soon(since, end, now time.Time) bool {
	return now.Before(end) && end.Sub(now) <= min(max(end.Sub(since)/4, shortestNotice), longestNotice)
}

func moment(at time.Time) string { return at.Local().Format("2006-01-02 15:04:05 MST") }

// expiryWarnings announces the ends that concern this node. To an admin, all do.
func (m *managed) expiryWarnings(v *view) (warnings []health.Warning) {
	now, isAdmin := m.clock(), v.roster.Appointment(m.self) != nil
	var others, rules []string
	for _, member := range v.roster.Members() {
		switch end, signedIn := time.UnixMilli(member.Until), v.roster.LoginOf(member.ID) != nil; {
		case signedIn && (member.ID != m.self || member.Ephemeral()): // nobody else can renew it, and a workload does by itself
		case member.Until == 0 || !soon(time.UnixMilli(member.Since), end, now):
		case member.ID == m.self:
			warnings = append(warnings, warning("membership-expiring", "this node's membership expires at %s: %s", moment(end), m.howToRenew()))
		case isAdmin && !member.Ephemeral():
			m.mu.Lock()
			others = append(others, fmt.Sprintf("%.40q at %s", m.names[member.ID], moment(end)))
			m.mu.Unlock()
		}
	}
	if others != nil {
		warnings = append(warnings, warning("members-expiring", "these members expire: %s; `edgevpn members add NAME --until TIME` keeps one", text.FirstFew(others, listedAtMost)))
	}
	for _, r := range v.policy.Rules {
		if !r.Expires.IsZero() && soon(time.UnixMilli(v.roster.Policy().Time), r.Expires, now) && (isAdmin || concerns(r, v.access.Self)) {
			rules = append(rules, fmt.Sprintf("line %d at %s", r.Line, moment(r.Expires)))
		}
	}
	if rules != nil {
		warnings = append(warnings, warning("rule-expiring", "these rules of the policy expire, and what only they allow will be cut: %s; an admin can apply a later `expires`", text.FirstFew(rules, listedAtMost)))
	}
	return warnings
}

func concerns(r policy.Rule, m policy.Member) bool { return r.From.Has(m) || r.Reaches(m, m) }

func (m *managed) howToRenew() string {
	if m.view.Load().roster.LoginOf(m.self) != nil {
		return "run `sudo edgevpn login`"
	}
	return fmt.Sprintf("have an admin run `edgevpn members add %s --until TIME`, or start with a new invite", m.self)
}

// listedAtMost is how many items a warning or a line of the audit trail names.
const listedAtMost = 8
