package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// changeTimeout is how long a daemon may take to change its settings, or to go down.
const changeTimeout = 30 * time.Second

var errOldDaemon = errors.New("the daemon is an earlier release's: restart it with this one, as `edgevpn up` does for root")

func operatorFlag() cli.Flag {
	return &cli.StringFlag{Name: config.Operator, Usage: "let `USER` run up, down, set and status without sudo, or nobody with ''"}
}

func setCommand() *cli.Command {
	reset := &cli.StringSliceFlag{Name: "reset", Usage: "take back what was set for `SETTING`, so that the environment file or the default counts again"}
	return &cli.Command{
		Name: "set", Usage: "change settings at once and keep them, or show each and where it came from",
		Description: "A list replaces the one before, and '' empties it. After an error nothing has changed.",
		UsageText: `sudo edgevpn set --exit-node nas
sudo edgevpn set --reset exit-node
sudo edgevpn set --operator $USER
edgevpn set`,
		Flags: clientFlags(append([]cli.Flag{operatorFlag(), reset, jsonFlag()}, config.SetFlags()...)...),
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return errors.New("`edgevpn set` takes only flags: write them as in --exit-node nas, or --accept-routes=false")
			}
			d, err := findDaemon(c, state.RoleVPN, state.RoleNode)
			if err != nil {
				return err
			}
			return set(c, d.client, typedChange(c))
		},
	}
}

// typedChange returns the settings on the command line.
func typedChange(c *cli.Context) types.SettingsChange {
	change, typed := types.SettingsChange{Set: map[string]string{}}, config.Typed(c)
	for _, flag := range append(config.SetFlags(), operatorFlag()) {
		if name := flag.Names()[0]; slices.Contains(typed, name) {
			change.Set[name] = config.FlagText(c, flag)
		}
	}
	for _, name := range c.StringSlice("reset") {
		change.Reset = append(change.Reset, strings.ToLower(strings.Trim(name, " -")))
	}
	return change
}

func changedNames(change types.SettingsChange) []string {
	return append(slices.Sorted(maps.Keys(change.Set)), change.Reset...)
}

// set makes a change and prints the settings that it names, or all if it is empty.
func set(c *cli.Context, daemon *client.Client, change types.SettingsChange) (err error) {
	ctx, cancel := context.WithTimeout(c.Context, changeTimeout)
	defer cancel()
	var settings types.Settings
	changed := changedNames(change)
	if len(changed) == 0 {
		settings, err = daemon.Settings(ctx)
	} else {
		settings, err = daemon.ChangeSettings(ctx, change)
		settings.Settings = slices.DeleteFunc(settings.Settings, func(s types.Setting) bool { return !slices.Contains(changed, s.Name) })
	}
	if err != nil {
		return orOldDaemon(err)
	}
	status, _ := daemon.Status(ctx) // a node that is down has none
	for i, s := range settings.Settings {
		for _, w := range status.Warnings {
			if s.Source != types.SourceDefault && s.Note == "" && hinders(w.Code, s) {
				settings.Settings[i].Note = w.Message
			}
		}
	}
	return show(c, settings, func(t *table, s types.Settings) {
		describeSettings(t, s.Settings)
		if s.State != types.NodeUp {
			t.row()
			t.row(fmt.Sprintf("This node is down, so nothing is in effect until `%s`.", commandFor(c, "up")))
		}
	})
}

// hinders reports whether a warning with that code says why a setting does not do what it asks.
func hinders(code string, s types.Setting) bool {
	return s.Value != "" && s.Value != "false" && slices.Contains(map[string][]string{
		"exit-node":          {"exit-unavailable", "exit-missing"},
		"accept-routes-from": {"router-unavailable"},
		"advertise-exit":     {"exit-not-granted", "offer-withdrawn"},
		"advertise-routes":   {"route-not-granted", "offer-withdrawn"},
		"dns-split":          {"dns-split-failed"},
		config.Operator:      {"operator-unavailable"},
	}[s.Name], code)
}

func orOldDaemon(err error) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status == http.StatusNotFound {
		return errOldDaemon
	}
	return err
}

func describeSettings(t *table, settings []types.Setting) {
	t.row("SETTING", "VALUE", "FROM")
	for _, s := range settings {
		from := string(s.Source)
		if s.NeedsRestart {
			from += ", at the start"
		}
		t.row(s.Name, orDash(cmp.Or(s.Value, s.Default)), from)
	}
	for _, s := range settings {
		if s.Note != "" {
			t.row("note (" + s.Name + "): " + s.Note)
		}
	}
}
