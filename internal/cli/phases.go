package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// A phase is a stretch of a daemon's life in which its node is up, or in which it is down.
type phase struct {
	slot  state.Slot
	ended <-chan struct{} // closed if it ends by itself
	close func() error
}

// runDaemon keeps a node running until it is stopped, and reloads it on SIGHUP. While the
// node is down the process stays, so that an operator can bring it up without being root.
func runDaemon(c *cli.Context, role state.Role, flags func() []cli.Flag, read func(*cli.Context) (edgevpn.Config, error)) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	defer wake.Go(c.Context, trimMemory)()

	source := config.NewSource(c, func() []cli.Flag { return config.WithLegacyFlags(flags()) })
	k := &keeper{source: source, read: read, role: role, switched: make(chan struct{}, 1)}
	if err := k.open(c.Context); err != nil {
		return err
	}
	defer k.closeOperator()
	var supervisor sync.WaitGroup
	defer supervisor.Wait()
	ctx, end := context.WithCancel(c.Context)
	defer end()
	for supervised := false; ctx.Err() == nil; {
		p, err := k.begin(ctx)
		if err == nil && !supervised {
			supervised = true
			log := k.log
			supervisor.Go(func() {
				platform.Supervise(ctx, log, k.checkLive)
				end()
			})
		}
		if err == nil {
			err = k.stay(ctx, p, hangups)
		}
		if err != nil && (ctx.Err() != nil || !k.fallBack(err)) {
			return err
		}
	}
	return nil
}

// open finds the node's folder, and reads what is kept there.
func (k *keeper) open(ctx context.Context) (err error) {
	if k.current, err = k.source.Read(config.Kept{}); err != nil {
		return err
	}
	for name, value := range k.current.Others { // libraries read these, once, from the environment
		_ = os.Setenv(name, value) // which fails only for what the file's reader refuses
	}
	network, err := config.ReadToken(k.current.Context)
	if err != nil {
		_, first := k.read(k.current.Context) // a mistake in another flag is named first
		return cmp.Or(first, err)
	}
	k.token = &network
	if k.stateDir, err = config.ReadStateDir(k.current.Context); err != nil {
		return err
	}
	// The node will take the first folder that no other has.
	slot := state.SlotAt(k.stateDir, network.ID().String(), k.role, 0)
	for isHeld(ctx, slot) {
		slot = state.SlotAt(k.stateDir, slot.Network, k.role, slot.Number+1)
	}
	return k.use(slot)
}

// isHeld reports whether a daemon has the slot. One that was killed a moment ago takes a connection, and then drops it.
func isHeld(ctx context.Context, slot state.Slot) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	err := daemonAt(slot.Path(api.ControlSocket)).client.Live(ctx)
	_, answered := errors.AsType[*client.Error](err)
	return err == nil || answered || errors.Is(err, context.DeadlineExceeded)
}

func (k *keeper) use(slot state.Slot) (err error) {
	k.slot = &state.Dir{Slot: slot}
	if _, err := os.Stat(slot.Folder); err != nil { // the node says what is wrong with a folder that it cannot use
		k.current.Kept = config.Kept{}
		return nil //nolint:nilerr // nothing is kept yet
	}
	k.current.Kept, err = config.LoadKept(k.slot)
	return err
}

// begin starts the node, or else the API of one that is down.
func (k *keeper) begin(ctx context.Context) (p phase, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.current.Kept.Down {
		p, err = k.beginDown(ctx)
	} else {
		p, err = k.beginUp(ctx)
	}
	if err != nil {
		return p, err
	}
	if p.slot.Folder != k.slot.Folder { // a process that started at the same time has taken that
		k.closeOperator()
		hadKept := !k.current.Kept.IsZero()
		if err := k.use(p.slot); err != nil || hadKept || !k.current.Kept.IsZero() {
			k.state = types.NodeStarting
			wake.Up(k.switched)
		}
	}
	if k.operator == nil {
		k.resumeOperator()
	}
	return p, nil
}

func (k *keeper) beginUp(ctx context.Context) (phase, error) {
	r, err := k.source.Read(k.current.Kept)
	if err != nil {
		return phase{}, err
	}
	settings, err := k.configOf(r)
	if err := cmp.Or(err, checkKeepBlock(r.Context)); err != nil {
		return phase{}, k.withKeptAdvice(err, r)
	}
	unreadable := keepBlock(r.Context, &settings)
	ofUnit := settings.Warnings
	settings.Keeper, settings.Warnings = k, func() []health.Warning {
		if ofUnit == nil {
			return k.warnings()
		}
		return append(ofUnit(), k.warnings()...)
	}
	own, err := edgevpn.Start(ctx, settings)
	if err != nil {
		return phase{}, k.withKeptAdvice(err, r)
	}
	k.own, k.log, k.state, k.started = own, own.Node().Logger(), types.NodeUp, r
	k.adopt(r)
	noteIgnoredFlags(r.Context, k.log)
	if unreadable != nil {
		k.log.Warn("the record of what to block is unreadable, and starts anew", zap.Error(unreadable))
	}
	return phase{own.Node().State().Slot, own.Done(), own.Close}, nil
}

// withKeptAdvice points to the settings that no command line or file shows.
func (k *keeper) withKeptAdvice(err error, r config.Reading) error {
	if len(r.Kept.Values) == 0 {
		return err
	}
	return fmt.Errorf("%w; what `edgevpn set` has kept in %s counts too", err, k.slot.Path(config.KeptFile))
}

// beginDown asks no more of the settings than it needs, so that `edgevpn set` can mend them.
func (k *keeper) beginDown(ctx context.Context) (phase, error) {
	logging, _ := config.ReadLog(k.current.Context) // a mistake shows when the node comes up
	k.log = logging.Logger()
	if r, err := k.source.Read(k.current.Kept); err == nil {
		k.adopt(r)
	}
	dir, err := state.Open(k.stateDir, k.token.ID(), k.role)
	if err != nil {
		return phase{}, err
	}
	l, err := api.ListenControl(ctx, dir.Path(api.ControlSocket))
	if err != nil {
		return phase{}, errors.Join(err, dir.Close())
	}
	if k.role == state.RoleVPN {
		k.failure = errors.Join(k.failure, suspendBlock(k.current.Context, k.stateDir))
	}
	k.state, k.started = types.NodeDown, k.current
	why := fmt.Errorf("this node is down: `%s` connects it", commandIn(k.stateDir, "up"))
	if k.failure != nil {
		why = fmt.Errorf("this node is down, after a failure: %w", k.failure)
	}
	k.log.Info("disconnected, and holding no traffic back", zap.String("state", why.Error()))
	server := api.ServeDown(l, k, why, k.log)
	return phase{slot: dir.Slot, close: func() error { return errors.Join(server.Close(), dir.Close()) }}, nil
}

// stay serves until the phase is over, and closes it.
func (k *keeper) stay(ctx context.Context, p phase, hangups <-chan os.Signal) error {
	for over := false; !over; {
		select {
		case <-hangups:
			k.reload()
		case <-k.switched:
			now := k.Settings().State
			over = now == types.NodeStopping || now == types.NodeStarting
		case <-p.ended:
			over = true
		case <-ctx.Done():
			over = true
		}
	}
	k.mu.Lock()
	if k.own != nil || ctx.Err() != nil {
		k.log.Info("stopping")
	}
	if k.own = nil; k.state == types.NodeUp {
		k.state = types.NodeStopping
	}
	k.mu.Unlock()
	return p.close() // which waits for requests that need the lock
}

// fallBack leaves the node down after a failure, if it was on its way there or has only just been there.
// It reports whether the process goes on.
func (k *keeper) fallBack(failure error) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.failure != nil || k.log == nil || !k.asked && !k.current.Kept.Down {
		return false
	}
	k.current.Kept.Down, k.asked = true, false
	k.failure = errors.Join(failure, k.current.Kept.Save(k.slot))
	return true
}

func (k *keeper) checkLive(ctx context.Context) error {
	k.mu.Lock()
	socket := k.slot.Path(api.ControlSocket)
	k.mu.Unlock()
	return daemonAt(socket).client.Live(ctx)
}
