package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/unixsock"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
)

var errNoDaemon = errors.New("no daemon is running")

// clientFlags are the flags of a command that only talks to a daemon. A token
// is needed only to choose between networks.
func clientFlags(own ...cli.Flag) []cli.Flag {
	return slices.Concat(own, config.StateFlags(), config.TokenFlags())
}

func hasToken(c *cli.Context) bool {
	_, err := config.ReadToken(c)
	return err == nil
}

// listSlots returns the state directory and its slots: only those of the
// token's network, if a token was given.
func listSlots(c *cli.Context) (root string, slots []state.Slot, err error) {
	if root, err = config.ReadStateDir(c); err != nil {
		return "", nil, err
	}
	if slots, err = state.List(root); err != nil {
		return "", nil, fmt.Errorf("cannot read the state directory (%w): run as the daemon's user, or give its --state-dir", err)
	}
	network, err := config.ReadToken(c)
	if errors.Is(err, config.ErrNoToken) {
		return root, slots, nil
	} else if err != nil {
		return "", nil, err
	}
	id := network.ID().String()
	return root, slices.DeleteFunc(slots, func(s state.Slot) bool { return s.Network != id }), nil
}

// first returns the preferred one of slots, which must all be of one network.
func first(root string, slots []state.Slot) (state.Slot, error) {
	if slices.ContainsFunc(slots, func(s state.Slot) bool { return s.Network != slots[0].Network }) {
		return state.Slot{}, fmt.Errorf("several networks use %s: choose one with EDGEVPNTOKEN, --token-file or --config", root)
	}
	return slots[0], nil
}

// findDaemon returns the running daemon that has one of the roles, or else the one that this user is the operator of.
func findDaemon(c *cli.Context, roles ...state.Role) (*daemon, error) {
	d, err := findOwnDaemon(c, roles...)
	if err != nil {
		if d := operatedDaemon(c); d != nil {
			return d, nil
		}
	}
	return d, err
}

func findOwnDaemon(c *cli.Context, roles ...state.Role) (*daemon, error) {
	root, slots, err := listSlots(c)
	if err != nil {
		return nil, err
	}
	if slots = running(c.Context, slots, roles); len(slots) == 0 {
		return nil, explainNoDaemon(c, root, roles)
	}
	slot, err := first(root, slots)
	if err != nil {
		return nil, err
	}
	return daemonAt(slot.Path(api.ControlSocket)), nil
}

// running keeps the slots that have one of the roles, and a node that answers.
func running(ctx context.Context, slots []state.Slot, roles []state.Role) []state.Slot {
	return slices.DeleteFunc(slots, func(s state.Slot) bool { return !slices.Contains(roles, s.Role) || !answers(ctx, s) })
}

func answers(ctx context.Context, s state.Slot) bool {
	conn, err := unixsock.Dial(ctx, s.Path(api.ControlSocket))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// explainNoDaemon returns errNoDaemon with the likeliest fix.
func explainNoDaemon(c *cli.Context, root string, roles []state.Role) error {
	if all, _ := state.List(root); hasToken(c) && len(running(c.Context, all, roles)) > 0 {
		return fmt.Errorf("%w in %s for this token's network, but one is for another: check the token, or give none", errNoDaemon, root)
	}
	start := "edgevpn --token-file FILE"
	if _, isService := platform.InstanceOf(root); isService {
		start = commandIn(root, "up")
	}
	fix := "start one with `" + platform.This.AsRoot(start) + "`, or give its --state-dir"
	if _, err := os.ReadDir(edgevpn.SystemStateDir); errors.Is(err, fs.ErrPermission) {
		fix = platform.This.Root() + " to reach one that runs as root, or give its --state-dir"
	}
	return fmt.Errorf("%w in %s: %s", errNoDaemon, root, fix)
}

// viaDaemon makes the action of a command that takes between least and most
// operands and talks to any running node, a command's own included.
func viaDaemon(least, most int, action func(*cli.Context, *client.Client, []string) error) cli.ActionFunc {
	return withOperands(least, most, func(c *cli.Context, given []string) error {
		d, err := findDaemon(c, state.RoleVPN, state.RoleNode, state.RoleClient)
		if err != nil {
			return err
		}
		return action(c, d.client, given)
	})
}
