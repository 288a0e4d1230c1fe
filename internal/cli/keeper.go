package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// keeper has the settings of the daemon in this process, and is its api.Keeper.
// It outlasts the node, which ends at `edgevpn down` and starts anew at `edgevpn up`.
type keeper struct {
	source   *config.Source
	read     func(*cli.Context) (edgevpn.Config, error)
	role     state.Role
	switched chan struct{} // state has become stopping or starting

	mu       sync.Mutex
	log      *zap.Logger
	token    *token.Network // as it was last read, since a pipe gives it only once; nil if that failed
	stateDir string
	slot     *state.Dir // where the settings are kept; not locked
	started  config.Reading
	current  config.Reading
	own      *edgevpn.Daemon // nil unless the node is up
	state    types.NodeState
	asked    bool  // somebody waits for the node to come up, so a failure leaves it down
	failure  error // why it is down although it was asked to come up, or not wholly down

	operator      io.Closer // nil unless the operator's socket is open
	operatorFault error
}

// Settings implements api.Keeper.
func (k *keeper) Settings() types.Settings {
	k.mu.Lock()
	defer k.mu.Unlock()
	settings := types.Settings{Network: k.slot.Network, State: k.state, Settings: k.current.Settings(k.started)}
	if k.failure != nil {
		settings.Failure = k.failure.Error()
	}
	return settings
}

// SetUp implements api.Keeper.
func (k *keeper) SetUp(ctx context.Context, up bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if up && k.state == types.NodeUp {
		return nil
	}
	kept := k.current.Kept
	kept.Down = !up
	if err := kept.Save(k.slot); err != nil {
		return err
	}
	k.current.Kept, k.asked, k.failure, k.state = kept, up, nil, types.NodeStopping
	if up {
		k.state = types.NodeStarting
	}
	context.AfterFunc(ctx, func() { wake.Up(k.switched) })
	return nil
}

// Change implements api.Keeper. It is also a reload, so that the file is never half in force.
func (k *keeper) Change(change types.SettingsChange) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state != types.NodeUp && k.state != types.NodeDown {
		return fmt.Errorf("the node is %s: try again in a moment", k.state)
	}
	next, settings, err := k.plan(change)
	if err != nil {
		return err
	}
	_, named := change.Set[config.Operator]
	named = named || next.Kept.Operator != k.current.Kept.Operator
	if named {
		err = k.serveOperator(next.Kept.Operator)
	}
	// Storing comes first, so that a full disk never lets traffic past an exit for a moment.
	if err == nil {
		err = next.Kept.Save(k.slot)
	}
	if err == nil {
		err = k.apply(settings)
	}
	if err == nil {
		k.current = next
		k.log.Info("changed the settings", zap.Strings("settings", changedNames(change)))
		return nil
	}
	if named {
		k.resumeOperator()
	}
	return errors.Join(err, k.current.Kept.Save(k.slot))
}

// plan returns the settings after a change, if they are valid.
func (k *keeper) plan(change types.SettingsChange) (next config.Reading, settings edgevpn.Config, err error) {
	if next, err = k.source.Read(k.current.Kept); err != nil {
		return next, settings, err
	}
	kept, err := next.Change(change)
	if err != nil {
		return next, settings, err
	}
	if next, err = k.source.Read(kept); err != nil {
		return next, settings, err
	}
	settings, err = k.configOf(next)
	return next, settings, cmp.Or(err, next.CheckEffect(change))
}

// apply leaves no warning of a change that the host refuses, since its caller hears of that.
func (k *keeper) apply(settings edgevpn.Config) error {
	if k.own == nil {
		return nil
	}
	err := k.own.Reconfigure(settings)
	if err != nil {
		_ = k.own.Reload(func() (edgevpn.Config, error) { return k.configOf(k.current) }) // if this fails too, the warning is right
	}
	return err
}

func (k *keeper) configOf(r config.Reading) (edgevpn.Config, error) {
	if k.token != nil {
		config.UseToken(r.Context, *k.token)
	}
	return k.read(r.Context)
}

// reload takes up the environment file as it is now. The daemon logs a failure, and warns of it.
func (k *keeper) reload() {
	k.mu.Lock()
	defer k.mu.Unlock()
	next, err := k.source.Read(k.current.Kept)
	if k.own != nil {
		unreadable := err
		err = k.own.Reload(func() (edgevpn.Config, error) {
			if unreadable != nil {
				return edgevpn.Config{}, unreadable
			}
			return k.read(next.Context)
		})
	}
	if err == nil {
		k.adopt(next)
	}
	if k.operatorFault != nil {
		k.resumeOperator()
	}
}

// adopt makes r the settings in force, and forgets the kept ones that the file has replaced.
func (k *keeper) adopt(r config.Reading) {
	if len(r.Kept.Values) != len(k.current.Kept.Values) {
		k.log.Info("the environment file has new values for settings that were changed with `edgevpn set`, and those count now")
		if err := r.Kept.Save(k.slot); err != nil {
			k.log.Warn(err.Error())
		}
	}
	k.current = r
}

// serveOperator serves the user with that name, or nobody for "". The one before loses any open connection.
func (k *keeper) serveOperator(name string) error {
	if name == "" {
		k.closeOperator()
		return nil
	}
	ctx := context.Background()
	path, err := platform.OperatorSocket(k.stateDir)
	if err != nil {
		return err
	}
	uid, err := platform.LookUpUser(ctx, name)
	if err != nil {
		return err
	}
	k.closeOperator()
	l, err := api.ListenOperator(ctx, path, uid)
	if err != nil {
		return fmt.Errorf("cannot open the operator's socket (%w): if the unit is an earlier release's, renew it with `%s`",
			err, platform.This.AsRoot(commandIn(k.stateDir, "install")))
	}
	k.operator = api.Forward(l, k.slot.Path(api.ControlSocket), k.log)
	return nil
}

// resumeOperator serves the operator that is kept. The node runs on if that fails.
func (k *keeper) resumeOperator() {
	if k.operatorFault = k.serveOperator(k.current.Kept.Operator); k.operatorFault != nil {
		k.log.Warn("cannot serve the operator", zap.Error(k.operatorFault))
	}
}

func (k *keeper) closeOperator() {
	if k.operator != nil {
		_ = k.operator.Close()
	}
	k.operator, k.operatorFault = nil, nil
}

func (k *keeper) warnings() []health.Warning {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.operatorFault == nil {
		return nil
	}
	return []health.Warning{{Code: "operator-unavailable", Message: "the operator cannot reach this daemon: " + k.operatorFault.Error()}}
}
