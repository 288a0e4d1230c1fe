package cli

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const noPolicyText = "# No policy has been applied, so every member reaches every other.\nrules: []"

var errNoPolicy = errors.New("no policy is in force, so this node accepts no traffic: have an admin run `edgevpn policy apply`")

func policyCommand() *cli.Command {
	return &cli.Command{
		Name: "policy", Usage: "show, check and apply a managed network's tags, access rules, grants and settings",
		UsageText: `sudo edgevpn policy show > policy.yaml
sudo edgevpn policy check policy.yaml laptop db1:5432
sudo edgevpn policy apply policy.yaml`,
		Subcommands: []*cli.Command{{
			Name: "show", Usage: "print the policy in force",
			Flags: clientFlags(
				&cli.BoolFlag{Name: "lost", Usage: "print the one applied here that a concurrent edit replaced"},
				&cli.StringFlag{Name: "version", Usage: "print the earlier version with this `NUMBER`"},
			),
			Action: asAdmin(0, 0, showPolicy),
		}, {
			Name: "check", ArgsUsage: "[FILE] [FROM TO:PORT]", Usage: "check a file and run its tests, or say which rule decides",
			Description: "FROM is a MEMBER, a tag or a person, and TO may also be an address behind a router, or internet. " +
				"PORT is 22, 53/udp, icmp, service/NAME, file/NAME or egress. With no FILE, the policy in force is used. " +
				"Exits 1 if the answer is no.",
			Flags:  clientFlags(&cli.StringFlag{Name: "roster", TakesFile: true, Usage: "take the members from `FILE`, which `policy roster` has printed, and need no daemon"}),
			Action: withOperands(0, 3, checkPolicy),
		}, {
			Name: "diff", ArgsUsage: "FILE", Usage: "show how a file differs from the policy in force, and the access that members would gain and lose",
			Flags: clientFlags(jsonFlag()), Action: asAdmin(1, 1, diffPolicy),
		}, {
			Name: "apply", ArgsUsage: "FILE", Usage: "put a file in force on every member, if its tests pass",
			Flags: adminFlags(), Action: asAdmin(1, 1, applyPolicy),
		}, {
			Name: "history", Usage: "list the versions that have been applied",
			Flags: clientFlags(jsonFlag()), Action: asAdmin(0, 0, showHistory),
		}, {
			Name: "rollback", ArgsUsage: "[VERSION]", Usage: "apply an earlier version again, by default the one before",
			Flags: adminFlags(), Action: asAdmin(0, 1, rollBack),
		}, {
			Name: "roster", Usage: "print the members with their tags, for `policy check --roster` on a machine that is no member",
			Flags: clientFlags(jsonFlag()), Action: asAdmin(0, 0, exportRoster),
		}},
	}
}

func showPolicy(d *adminClient, _ []string) (err error) {
	s := d.Roster().Policy()
	if version := d.cli.String("version"); version != "" {
		if s, err = d.findVersion(version); err != nil {
			return err
		}
	} else if d.cli.Bool("lost") {
		if s = d.Roster().Lost(d.Self()); s == nil {
			return errors.New("no policy that was applied here has been lost")
		}
	} else if d.Roster().Behind(d.Self()) {
		return errNoPolicy
	}
	if s == nil {
		return printValue(d.cli.App.Writer, noPolicyText)
	}
	return printValue(d.cli.App.Writer, strings.TrimSuffix(s.Policy.Text, "\n"))
}

// readPolicy reads a file, or standard input for "-".
func readPolicy(c *cli.Context, path string, resolve policy.Resolver) (text string, p *policy.Policy, err error) {
	source := c.App.Reader
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return "", nil, fmt.Errorf("cannot read the policy: %w", err)
		}
		defer f.Close()
		source = f
	}
	// UTF-16 takes twice the bytes. What is cut off here is over the limit either way.
	file, err := io.ReadAll(io.LimitReader(source, 4*policy.MaxSize))
	if err == nil {
		text = policy.Text(file)
		p, err = policy.Parse(text, resolve)
	}
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, p, nil
}

func summarise(p *policy.Policy) string {
	summary := fmt.Sprintf("rules: %d, tests passed: %d", len(p.Rules), len(p.Tests))
	if len(p.Rules) == 0 {
		summary += "; with no rules, every member reaches every other"
	}
	return summary
}

// policyDraft is a policy that has passed its tests, and is not in force yet.
type policyDraft struct {
	*policy.Policy
	text   string
	doubts []*trust.UnconfirmedError // names that the admin must confirm first
}

func (d *adminClient) readDraft(path string) (draft policyDraft, err error) {
	resolve := d.finder.Resolver(func(doubt *trust.UnconfirmedError) { draft.doubts = append(draft.doubts, doubt) })
	if draft.text, draft.Policy, err = readPolicy(d.cli, path, resolve); err != nil {
		return draft, err
	} else if err := draft.At(time.Now()).RunTests(d.Joined); err != nil {
		return draft, fmt.Errorf("%s was not applied: %w", path, err)
	}
	return draft, nil
}

func applyPolicy(d *adminClient, args []string) error {
	draft, err := d.readDraft(args[0])
	if err != nil {
		return err
	} else if err := d.confirmNames(draft.doubts...); err != nil {
		return fmt.Errorf("%s was not applied: %w", args[0], err)
	}
	return d.applyDraft(draft)
}

// applyDraft puts a draft in force, and says what follows from it.
func (d *adminClient) applyDraft(draft policyDraft) error {
	p := draft.Policy
	s, err := d.apply(draft.text, p)
	if err != nil {
		return err
	}
	d.say("applied version %d; %s", s.Policy.Serial, summarise(p))
	for _, r := range p.Rules {
		if r.ExpiredAt(time.Now()) {
			d.say("the rule on line %d expired at %s, and allows nothing", r.Line, localTime(r.Expires))
		} else if !r.Expires.IsZero() {
			d.say("the rule on line %d expires at %s", r.Line, localTime(r.Expires))
		}
	}
	before, _ := d.Policy()
	for _, name := range slices.Sorted(maps.Keys(p.Names)) {
		if id := p.Names[name]; id != before.Names[name] {
			d.say("%s stands for %s", name, id)
		}
	}
	return nil
}

// apply puts a policy in force, and records that for the audit trail.
func (d *adminClient) apply(text string, p *policy.Policy) (*roster.Statement, error) {
	if err := d.noteEffects(p, "this puts out", "this removes"); err != nil {
		return nil, err
	}
	s, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Apply(d.Self(), text, p.Names) })
	if err != nil {
		return nil, err
	} else if _, err := d.declare(func(admin roster.Admin) (*roster.Statement, error) { return admin.Receipt(s) }); err != nil {
		return nil, fmt.Errorf("version %d is in force, but the audit trail will lack it: %w", s.Policy.Serial, err)
	}
	return s, nil
}

// noteEffects warns of a policy's tags that nobody has, of the members that it signs out, and of the entries that it takes out of the ledger.
func (d *adminClient) noteEffects(p *policy.Policy, putsOut, removes string) error {
	d.export().warnOfTags(d.cli, p)
	d.noteSignOuts(p, putsOut)
	return d.noteRemovals(p, removes)
}

func (d *adminClient) notingResolver() policy.Resolver {
	return d.finder.Resolver(func(doubt *trust.UnconfirmedError) { _, _ = fmt.Fprintln(d.cli.App.ErrWriter, "note:", doubt) })
}

// policySetting is what a policy is checked against.
type policySetting struct {
	daemon  *adminClient // nil without one
	members exportedRoster
	finder  *trust.Finder
	resolve policy.Resolver
	joined  policy.Tagger
}

func findPolicySetting(c *cli.Context, hasFile bool) (s policySetting, err error) {
	if path := c.String("roster"); path != "" && !hasFile {
		return s, errors.New("--roster holds no policy: name the file to check too")
	} else if path != "" {
		s.members, err = readExport(path)
		s.finder = s.members.finder()
		s.resolve, s.joined = resolveExported(s.finder), s.members.joined
		return s, err
	}
	d, err := newAdminClient(c)
	if err == nil {
		return policySetting{d, d.export(), d.finder, d.notingResolver(), d.Joined}, nil
	} else if !hasFile || !errors.Is(err, errNoDaemon) {
		return s, err
	}
	_, _ = fmt.Fprintln(c.App.ErrWriter, "no daemon is running, so members' names are not checked, and the tags from their invites are unknown: give them with --roster")
	s.finder = new(trust.Finder)
	s.resolve, s.joined = func(name string) (peer.ID, error) { return peer.ID(name), nil }, s.members.joined
	return s, nil
}

// checkPolicy takes FILE, FROM TO:PORT, both or neither. A file needs no daemon.
func checkPolicy(c *cli.Context, args []string) error {
	hasFile, asks := len(args)%2 == 1, len(args) >= 2
	var p *policy.Policy
	setting, err := findPolicySetting(c, hasFile)
	if err != nil {
		return err
	}
	d, resolve, joined, out := setting.daemon, setting.resolve, setting.joined, newTable(c.App.Writer)
	if hasFile {
		_, p, err = readPolicy(c, args[0], resolve)
		args = args[1:]
	} else if p, err = d.Policy(); d.Roster().Behind(d.Self()) {
		err = errNoPolicy
	}
	if err != nil {
		return err
	}
	if p = p.At(time.Now()); !asks {
		if setting.members.Version != 0 {
			setting.members.warnOfTags(c, p)
		}
		if err := p.RunTests(joined); err != nil {
			return err
		}
		if d != nil {
			d.noteSignOuts(p, "this would put out")
			err = d.noteRemovals(p, "this would remove")
		}
		out.row("ok; " + summarise(p))
		return errors.Join(err, out.flush())
	}
	from, to := setting.nameAddresses(args[0], args[1])
	decision, err := p.Check(from, to, resolve, joined)
	if err != nil {
		return err
	}
	if out.row(decision.String()); !decision.Allowed {
		err = errSilent
	}
	return errors.Join(out.flush(), err)
}

// nameAddresses puts a member's ID in place of its address in FROM and TO:PORT.
func (s policySetting) nameAddresses(from, to string) (_, _ string) {
	named := func(word string) string {
		if _, err := netip.ParseAddr(strings.Trim(word, "[]")); err != nil {
			return word
		} else if who, err := s.finder.Find(word, trust.ToGrant); err == nil {
			return who.ID.String()
		}
		return word
	}
	before, _, _ := strings.Cut(to, "/") // a service's name may hold colons
	if colon := strings.LastIndex(before, ":"); colon >= 0 {
		to = named(to[:colon]) + to[colon:]
	}
	return named(from), to
}

func localTime(at time.Time) string { return at.Local().Format("Mon 2006-01-02 15:04:05 MST") }
