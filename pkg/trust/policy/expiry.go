package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// parseExpiry reads a time that is the same on every member. A date alone lasts to its end, in UTC.
func parseExpiry(word string) (time.Time, error) {
	day, clock, _ := strings.Cut(strings.Replace(strings.ToUpper(word), "UTC", "Z", 1), " ")
	spelled := strings.TrimSuffix(day+"T"+strings.ReplaceAll(clock, " ", ""), "T")
	if at, err := time.Parse(time.DateOnly, spelled); err == nil {
		return at.AddDate(0, 0, 1), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z0700"} {
		if at, err := time.Parse(layout, spelled); err == nil && at.Unix() > 0 {
			return at.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is no time that every member reads alike: write a date such as 2027-03-05, "+
		"or a time with its zone, such as 2027-03-05 17:00 +01:00 or 2027-03-05T16:00Z", word)
}

// ExpiredAt reports whether the rule has ended by then.
func (r Rule) ExpiredAt(now time.Time) bool { return !r.Expires.IsZero() && !now.Before(r.Expires) }

// At returns the policy as it stands at a time. A rule that has expired keeps its
// place and allows nothing, since a policy with no rules would allow everything.
func (p *Policy) At(now time.Time) *Policy {
	if !slices.ContainsFunc(p.Rules, func(r Rule) bool { return r.ExpiredAt(now) }) {
		return p
	}
	next := *p
	next.Rules = slices.Clone(p.Rules)
	for i, r := range next.Rules {
		if r.ExpiredAt(now) {
			next.Rules[i] = Rule{Line: r.Line, Expires: r.Expires}
		}
	}
	return &next
}
