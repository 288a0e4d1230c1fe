package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

var errUnchanged = errors.New("nothing was changed")

func theftFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "since", Usage: "void what this node first saw from `TIME` on, such as 36h, 2d or \"2026-03-01 14:00\""},
		&cli.StringSliceFlag{Name: "keep", Usage: "keep `MEMBER`, whenever it was admitted or revoked"},
		&cli.StringSliceFlag{Name: "drop", Usage: "revoke `MEMBER` too"},
		&cli.BoolFlag{Name: "keep-policy", Usage: "keep the policy in force, whenever it was applied"},
		&cli.BoolFlag{Name: "dry-run", Usage: "only show what would happen"},
		&cli.BoolFlag{Name: "yes", Usage: "do not ask"},
	}
}

// givenTheftFlag returns the name of one of theftFlags that was given, or "".
func givenTheftFlag(c *cli.Context) string {
	for _, flag := range theftFlags() {
		if name := flag.Names()[0]; name != "yes" && c.IsSet(name) {
			return name
		}
	}
	return ""
}

// interactive reports whether somebody sees the command's output, and can answer.
func interactive(c *cli.Context) bool {
	in, isFile := c.App.Reader.(*os.File)
	return isFile && isTerminal(in) && isTerminal(c.App.Writer)
}

// parseSince reads a moment in the past: a date with or without a time, or how long ago it was.
func parseSince(text string, now time.Time) (time.Time, error) {
	spelled := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if spelled == "NOW" {
		return now, nil
	} else if ago, err := parseLifetime(strings.TrimSuffix(spelled, " AGO")); err == nil {
		return now.Add(-ago), nil
	}
	if at, layout := parseMoment(spelled, now.Location()); at.After(now.Add(time.Minute)) {
		return time.Time{}, fmt.Errorf("%q is in the future, and would void nothing: it is now %s here", text, now.Format(time.DateTime))
	} else if layout != "" {
		return time.UnixMilli(max(at.UnixMilli(), 1)), nil
	}
	return time.Time{}, fmt.Errorf("%q is no time: give one such as 36h, 2d, 2026-03-01 or \"2026-03-01 14:00\"", clip(text, 40))
}

// reviewer holds the operator's choices about a theft, and the plan that follows from them.
type reviewer struct {
	*adminClient
	journal *roster.Journal
	theft   roster.Theft
	plan    *roster.Plan
	names   map[peer.ID][]string // all that each key is known by, the latest first
	among   *trust.Finder        // of those keys
}

// review shows what would become of the network and, at a terminal, lets the
// operator amend that. The plan is nil if nothing is to be done.
func (d *adminClient) review(theft roster.Theft, drop []string) (*roster.Plan, error) {
	c := d.cli
	r, err := d.newReviewer(theft)
	if err != nil {
		return nil, err
	}
	if c.IsSet("since") {
		err = r.amend("since", c.String("since"))
	}
	if err := errors.Join(err, r.amend("keep", c.StringSlice("keep")...), r.amend("drop", append(drop, c.StringSlice("drop")...)...)); err != nil {
		return nil, err
	}
	r.show()
	switch {
	case c.Bool("dry-run"):
		return nil, nil
	case interactive(c) && !c.Bool("yes"):
		err = r.ask()
	case r.plan.Undated && !c.Bool("yes"):
		err = fmt.Errorf("%w: check the list, which rests on dates that a thief can choose, and then give --yes", errUnchanged)
	case r.readmitsBlindly() && !c.Bool("yes"):
		err = fmt.Errorf("%w: revoked members would come back, even those revoked before the theft: "+
			"give --since, or --keep or --drop for each, or --yes", errUnchanged)
	default:
		err = r.checkKeptNames()
	}
	if err != nil {
		return nil, err
	}
	return r.plan, nil
}

func (d *adminClient) newReviewer(theft roster.Theft) (r *reviewer, err error) {
	theft.Self, theft.KeepPolicy, theft.Names = d.Self(), d.cli.Bool("keep-policy"), map[peer.ID]string{}
	r = &reviewer{adminClient: d, theft: theft, names: map[peer.ID][]string{}}
	if r.journal, err = d.snapshot.OpenJournal(d.Roster()); err != nil {
		return nil, err
	}
	if r.plan, err = d.Roster().Assess(r.journal, theft); err != nil {
		return nil, err
	}
	for _, l := range d.List() {
		r.names[l.ID] = []string{l.Name, l.JoinedAs}
	}
	for _, f := range r.plan.Fates {
		r.names[f.ID] = append(r.names[f.ID], d.snapshot.Names[f.ID.String()], f.Name)
	}
	for id, names := range r.names {
		theft.Names[id] = cmp.Or(names...)
	}
	r.among = &trust.Finder{DNS: d.finder.DNS}
	held := map[types.PeerID]types.Claims{}
	for _, c := range d.finder.Claims {
		held[c.ID] = c
	}
	for id, names := range r.names {
		c := held[types.PeerID(id)]
		c.ID, c.Names = types.PeerID(id), names
		r.among.Claims = append(r.among.Claims, c)
	}
	return r, nil
}

// find takes a name only if no other key has it, since the thief can name its own as it likes.
func (r *reviewer) find(word string) (peer.ID, error) {
	l, err := r.among.Find(word, trust.ToRemove)
	if doubt, ok := errors.AsType[*trust.UnconfirmedError](err); ok {
		doubt.Key, _ = r.finder.Find(doubt.Key.ID.String(), trust.ToInspect) // which knows how it joined
	}
	l, err = r.confirmed(l, err)
	return l.ID, err
}

// readmitsBlindly reports whether the plan brings back a member only because no time of the theft was given.
func (r *reviewer) readmitsBlindly() bool {
	p := r.plan
	return p.Since.IsZero() && slices.ContainsFunc(p.Fates, func(f roster.Fate) bool { return f.Stays && !f.Was && !slices.Contains(p.Keep, f.ID) })
}

// checkKeptNames refuses a name that only its member vouches for, when nobody is there to check the list.
func (r *reviewer) checkKeptNames() error {
	for _, word := range r.cli.StringSlice("keep") {
		l, err := r.finder.Find(word, trust.ToGrant)
		if id, _ := r.find(word); err != nil || l.ID != id {
			return fmt.Errorf("%w: no admin has confirmed the name %q, so give --keep its peer ID from the list", errUnchanged, clip(word, 24))
		}
	}
	return nil
}

// amend applies one of the operator's choices. A choice that fails changes nothing.
func (r *reviewer) amend(verb string, words ...string) (err error) {
	t := r.theft
	switch verb {
	case "since":
		t.Since, err = parseSince(strings.Join(words, " "), time.Now())
	case "keep-policy":
		t.KeepPolicy = !t.KeepPolicy
	case "keep":
		t.Keep, t.Drop, err = r.move(words, t.Keep, t.Drop)
	case "drop":
		t.Drop, t.Keep, err = r.move(words, t.Drop, t.Keep)
	default:
		err = errors.New("that is none of the answers")
	}
	if err != nil {
		return err
	}
	plan, err := r.Roster().Assess(r.journal, t)
	if err == nil {
		r.theft, r.plan = t, plan
	}
	return err
}

// move adds the members that words name to one list, and takes them off the other.
func (r *reviewer) move(words []string, to, from []peer.ID) (grown, shrunk []peer.ID, err error) {
	grown, shrunk = slices.Clone(to), slices.Clone(from)
	for _, word := range words {
		id, err := r.find(word)
		if err != nil {
			return nil, nil, err
		}
		grown, shrunk = append(grown, id), slices.DeleteFunc(shrunk, func(other peer.ID) bool { return other == id })
	}
	return grown, shrunk, nil
}

func (r *reviewer) ask() error {
	answers := bufio.NewReader(r.cli.App.Reader)
	for {
		r.say("Go ahead? Answer yes, no, since TIME, keep MEMBER..., drop MEMBER... or keep-policy.")
		if err := r.out.flush(); err != nil {
			return err
		}
		line, err := await(r.cli.Context, func() (string, error) { return answers.ReadString('\n') })
		words := strings.Fields(line)
		if err != nil || len(words) == 0 {
			return errUnchanged
		}
		switch verb := strings.TrimLeft(strings.ToLower(words[0]), "-"); verb {
		case "y", "yes":
			return nil
		case "n", "no":
			return errUnchanged
		default:
			if err := r.amend(verb, words[1:]...); err != nil {
				r.say("%v", err)
			} else {
				r.show()
			}
		}
	}
}

func (r *reviewer) show() {
	p := r.plan
	r.out.row("NAME", "ID", "TAGS", "FIRST SEEN HERE", "OUTCOME")
	for _, f := range p.Fates {
		r.out.row(orDash(clip(p.Names[f.ID], 32)), f.ID.String(), orDash(clip(strings.Join(f.Tags, ","), 60)), describeSeen(f.Seen), describeFate(f))
	}
	for _, id := range p.Drop {
		if !slices.ContainsFunc(p.Fates, func(f roster.Fate) bool { return f.ID == id }) {
			r.out.row(orDash(clip(p.Names[id], 32)), id.String(), "-", "-", "is revoked")
		}
	}
	r.out.row()
	r.showPolicy()
	if p.Admin == "" {
		r.showReplacement()
	}
	switch {
	case p.Since.IsZero():
		r.say("No time of the theft was given, so all its revocations are void and all else stands, even a member or a policy of the thief's. --since TIME voids those.")
	case p.Undated:
		r.say("This node's record begins at %s. For what it saw before, it can only go by the signers' own dates.", describeSeen(r.journal.Start))
	default:
		r.say("What this node first saw from %s on is void, and so is all that it has not seen.", describeSeen(p.Since.UnixMilli()))
	}
}

func (r *reviewer) showPolicy() {
	describe := func(s *roster.Statement) string {
		return fmt.Sprintf("version %d (first seen here: %s)", s.Policy.Serial, describeSeen(r.plan.Seen(s)))
	}
	switch now, next := r.Roster().Policy(), r.plan.Policy; {
	case r.plan.Closed:
		r.say("Policy: this node does not have the one from before the theft, so members accept no traffic until the next `edgevpn policy apply`. --keep-policy keeps today's.")
	case next == nil && now == nil:
	case next == nil:
		r.say("Policy: %s is void. There was none before, so every member reaches every other again.", describe(now))
	case next == now:
		r.say("Policy: %s stays in force. `edgevpn policy show` prints it.", describe(now))
	default:
		r.say("Policy: %s is in force again, and later ones are void.", describe(next))
	}
}

func (r *reviewer) showReplacement() {
	r.say("This node becomes the only admin, and all invites are closed.")
	for _, l := range r.List() {
		if l.Admin && l.ID != r.Self() && !slices.Contains(r.plan.Drop, l.ID) {
			r.say("%s is an admin no longer. If it was stolen, drop it too; if you trust it, `edgevpn admin add` appoints it again.", describeKey(l))
		}
	}
	for _, id := range r.snapshot.Outdated {
		if slices.ContainsFunc(r.plan.Fates, func(f roster.Fate) bool { return f.ID == id && f.Stays }) {
			r.say("Upgrade %s: its release goes on obeying the old key, so the others keep it out until then.", describeKey(trust.Listing{ID: id, Name: r.plan.Names[id]}))
		}
	}
}

func describeSeen(unixMilli int64) string {
	if unixMilli == 0 {
		return "not recorded"
	}
	return time.UnixMilli(unixMilli).Format(time.DateTime)
}

func describeFate(f roster.Fate) string {
	switch {
	case f.Dropped:
		return "is revoked"
	case f.Stays && f.Was:
		return "stays"
	case f.Stays:
		return "comes back"
	case f.Was:
		return "is removed"
	}
	return "stays out"
}
