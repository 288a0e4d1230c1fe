package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func undo(d *adminClient, who trust.Listing) error {
	// The key is asked for first, so that nobody reviews a plan in vain.
	var admin roster.Admin
	if !d.cli.Bool("dry-run") {
		var err error
		if admin, err = d.firstAdmin(roster.ErrNotRoot); err != nil {
			return err
		}
	}
	plan, err := d.review(roster.Theft{Admin: who.ID}, nil)
	if plan == nil {
		return err
	}
	statements, err := admin.Undo(plan)
	if err != nil {
		return err
	}
	after, err := d.carryOut(statements)
	if after == nil {
		return err
	}
	d.keepZones(admin)
	d.vouchForGuests(admin)
	if after.Revocation(who.ID) != nil {
		d.say("%s is no admin any more, and is revoked", describeKey(who))
	} else {
		d.say("%s is no admin any more", describeKey(who))
	}
	if !slices.ContainsFunc(after.Members(), func(m roster.Member) bool { return after.Appointment(m.ID) != nil }) {
		d.say("no member is an admin now: `edgevpn admin add` appoints one")
	}
	if after.Recovery() != "" {
		d.say("if a copy of the first admin key was on that machine, also run `edgevpn admin recover`")
	} else {
		d.say("if a copy of the first admin key was on that machine, run `edgevpn network recovery` before the thief does, and then `edgevpn admin recover`")
	}
	return err
}

func recoverCommand() *cli.Command {
	return &cli.Command{
		Name: "recover", ArgsUsage: "[MEMBER...]", Usage: "replace the first admin key with the help of the recovery secret, and void what its thief did",
		Description: "Each MEMBER is a stolen machine, to be revoked. The secret is asked for, or read from standard input.",
		Flags: clientFlags(append(theftFlags(), &cli.StringFlag{
			Name: "recovery-file", TakesFile: true, Usage: "read the recovery secret from `FILE`",
		})...),
		Action: asAdmin(0, anyNumber, recoverNetwork),
	}
}

func recoverNetwork(d *adminClient, stolen []string) error {
	c := d.cli
	for _, word := range stolen {
		if _, err := recovery.Parse([]byte(word)); err == nil {
			return errors.New("the recovery secret does not go on the command line: take it out of your shell's history, and give it when asked or with --recovery-file")
		}
	}
	if d.Roster().Recovery() == "" {
		return fmt.Errorf("%w: run this on another member or, if the network never had one, create a new network", roster.ErrNoRecovery)
	} else if !c.IsSet("since") && !c.Bool("yes") && !c.Bool("dry-run") && !interactive(c) {
		return errors.New("say with --since when the key may have been stolen (`--since now` if it is only lost), or see with --dry-run what --yes would do")
	}
	var secret recovery.Secret
	if !c.Bool("dry-run") {
		var err error
		if secret, err = readSecret(c); err != nil {
			return err
		} else if secret.ID() != d.Roster().Recovery() {
			return roster.ErrWrongRecovery
		}
	}
	plan, err := d.review(roster.Theft{}, stolen)
	if plan == nil {
		return err
	}
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		return err
	}
	statements, err := plan.Replace(secret.Key(), key, time.Now())
	if err != nil {
		return err
	}
	after, err := d.carryOut(statements)
	if after == nil {
		return err
	}
	path := trust.AdminKeyPath(d.slot)
	if unsaved := trust.SaveAdminKey(path, key, statements[0]); unsaved != nil {
		return errors.Join(err, fmt.Errorf("the old key rules no more, but the new one cannot be stored (%w): put that right, and run this again", unsaved))
	}
	if admin, err := after.Admin(key, time.Now()); err == nil { // as the decision has just made it
		d.keepZones(admin)
		d.vouchForGuests(admin)
	}
	d.say("the first admin key is replaced: move %s somewhere safe, off this machine; the recovery secret stays valid", path)
	return err
}

// carryOut puts a decision and what goes with it into effect. It returns the
// roster that follows, which is nil if the decision itself has failed.
func (d *adminClient) carryOut(statements []*roster.Statement) (*roster.Roster, error) {
	if err := d.daemon.Submit(d.cli.Context, statements[0].Text()); err != nil {
		return nil, err
	}
	var failure error
	// An interrupt must not leave the network with half of it.
	ctx := context.WithoutCancel(d.cli.Context)
	for _, s := range statements[1:] {
		// Another member may just have supplied its own witness of the same newcomer.
		if err := d.daemon.Submit(ctx, s.Text()); err != nil && !s.Witness {
			failure = cmp.Or(failure, fmt.Errorf("the decision is in force, but not all that goes with it (%w): run this again", err))
		}
	}
	d.noteRetiredRoot(statements[0])
	after := d.Roster().With(statements...)
	if after.Behind("") {
		d.say("members accept no traffic until an admin runs `edgevpn policy apply`")
	}
	return after, failure
}

// readSecret takes the recovery secret from anywhere but the command line and the environment, where others can read it.
func readSecret(c *cli.Context) (recovery.Secret, error) {
	source := c.App.Reader
	if path := c.String("recovery-file"); path != "" && path != "-" {
		f, err := os.Open(path)
		if failure, ok := errors.AsType[*os.PathError](err); ok { // the path may be the secret itself
			return recovery.Secret{}, fmt.Errorf("--recovery-file names the file that holds the secret, and cannot be read: %w", failure.Err)
		}
		defer f.Close()
		source = f
	} else if f, ok := source.(*os.File); ok && isTerminal(f) {
		return askSecret(c, int(f.Fd()))
	}
	text, err := await(c.Context, func() ([]byte, error) { return io.ReadAll(io.LimitReader(source, recovery.MaxText+1)) })
	if err != nil {
		return recovery.Secret{}, fmt.Errorf("cannot read the recovery secret: %w", err)
	}
	return recovery.Parse(text)
}

// askSecret asks at a terminal, without echo, until the secret is free of typing errors or the answer is empty.
func askSecret(c *cli.Context, terminal int) (recovery.Secret, error) {
	settings, err := term.GetState(terminal)
	if err != nil {
		return recovery.Secret{}, err
	}
	defer func() { _ = term.Restore(terminal, settings) }() // an interrupt leaves the echo off
	for {
		_, _ = fmt.Fprint(c.App.ErrWriter, "Recovery secret (not shown): ")
		text, err := await(c.Context, func() ([]byte, error) { return term.ReadPassword(terminal) })
		_, _ = fmt.Fprintln(c.App.ErrWriter)
		if err != nil || len(text) == 0 {
			return recovery.Secret{}, errUnchanged
		}
		secret, err := recovery.Parse(text)
		if err == nil {
			return secret, nil
		}
		_, _ = fmt.Fprintln(c.App.ErrWriter, err)
	}
}

// await returns what read does, unless ctx ends first.
func await[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var v, none T
	done := make(chan error, 1)
	go func() {
		var err error
		v, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return v, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
