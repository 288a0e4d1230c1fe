package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/node/state"
)

// pageActions are what the dashboard does. They run the commands, in this process and with its
// rights, so the page has every check that a command has, and can do nothing that its user cannot.
type pageActions struct {
	cli    *cli.Context // of `edgevpn dashboard`
	daemon *daemon      // that the page shows
}

// capture takes what a command prints.
type capture struct{ stdout, stderr strings.Builder }

// outcome is what an action tells the user.
type outcome struct {
	Lines []string `json:"lines"`
}

func outcomeOf(printed ...string) outcome {
	lines := strings.FieldsFunc(strings.Join(printed, "\n"), func(r rune) bool { return r == '\n' })
	return outcome{append([]string{}, lines...)}
}

func (c *capture) outcome() outcome { return outcomeOf(c.stdout.String(), c.stderr.String()) }

// commandLine is a command, with flags and operands that stay values whatever they hold.
type commandLine struct{ words, flags, operands []string }

func commandOf(words string, operands ...string) *commandLine {
	return &commandLine{words: strings.Fields(words), operands: operands}
}

// with gives a flag once for each value that is not blank.
func (l *commandLine) with(flag string, values ...string) *commandLine {
	for _, value := range values {
		if value = strings.TrimSpace(value); value != "" {
			l.flags = append(l.flags, "--"+flag+"="+value)
		}
	}
	return l
}

// when turns a flag on, if on is true.
func (l *commandLine) when(on bool, flag string) *commandLine {
	if on {
		l.flags = append(l.flags, "--"+flag)
	}
	return l
}

// checkDaemon refuses to act on another node than the page shows.
func (a pageActions) checkDaemon(c *cli.Context) error {
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode, state.RoleClient)
	if err == nil && found.socket != a.daemon.socket {
		return errors.New("another node runs here now: run `edgevpn dashboard` again")
	}
	return err
}

// context returns that of `edgevpn dashboard` for one action, with no terminal.
func (a pageActions) context(ctx context.Context, printed *capture) *cli.Context {
	c, app := *a.cli, *a.cli.App
	app.Reader, app.Writer, app.ErrWriter = strings.NewReader(""), &printed.stdout, &printed.stderr
	c.Context, c.App = ctx, &app
	return &c
}

// admin returns what the commands of a managed network work with, and what that prints.
func (a pageActions) admin(ctx context.Context) (*adminClient, *capture, error) {
	printed := new(capture)
	c := a.context(ctx, printed)
	if err := a.checkDaemon(c); err != nil {
		return nil, nil, err
	}
	d, err := newAdminClient(c)
	return d, printed, err
}

// run carries out a command, with the flags by which `edgevpn dashboard` was told its daemon and its admin key.
func (a pageActions) run(ctx context.Context, line *commandLine) (*capture, error) {
	printed := new(capture)
	if err := a.checkDaemon(a.context(ctx, printed)); err != nil {
		return printed, err
	}
	app := newApp(&printed.stdout, &printed.stderr)
	app.Reader = strings.NewReader("")
	own := &cli.Command{Flags: arrange(rootOf(app), line.words).command.Flags}
	for _, flag := range a.cli.Command.Flags {
		if name := flag.Names()[0]; a.cli.IsSet(name) && findFlag(own, name) != nil {
			line.with(name, fmt.Sprint(a.cli.Value(name)))
		}
	}
	return printed, runApp(ctx, app, slices.Concat(line.words, line.flags, []string{"--"}, line.operands))
}

// do is run for a command whose output is for the user to read.
func (a pageActions) do(ctx context.Context, line *commandLine) (outcome, error) {
	printed, err := a.run(ctx, line)
	return printed.outcome(), err
}

// listing returns an action that answers what a command prints with --json.
func (a pageActions) listing(words string) func(context.Context, struct{}) (json.RawMessage, error) {
	return func(ctx context.Context, _ struct{}) (json.RawMessage, error) {
		printed, err := a.run(ctx, commandOf(words).when(true, "json"))
		return json.RawMessage(printed.stdout.String()), err
	}
}
