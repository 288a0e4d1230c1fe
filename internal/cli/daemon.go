package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services"
)

// daemon is the node that a command works through: one that was already
// running, or one in this process.
type daemon struct {
	client *client.Client
	socket string // the control socket's path
	log    *zap.Logger
	mesh   services.Mesh
	own    *edgevpn.Daemon // nil unless it is in this process
}

func daemonAt(socket string) *daemon {
	return &daemon{client: client.NewClient(client.WithHost("unix://" + socket)), socket: socket}
}

// withDaemon runs work with the network's running daemon, or else with a node of its own.
func withDaemon(c *cli.Context, work func(context.Context, *daemon) error) (err error) {
	found, err := findOwnDaemon(c, state.RoleVPN, state.RoleNode) // an operator may not speak for the service's node
	switch {
	case errors.Is(err, errNoDaemon) && hasToken(c):
		return ownNode(c, work)
	case errors.Is(err, errNoDaemon):
		return fmt.Errorf("%w; with --token-file, this command needs no daemon", err)
	case err != nil:
		return err
	}
	logging, err := config.ReadLog(c)
	if err != nil {
		return err
	}
	remote := services.NewRemote(found.client.Mesh)
	found.log, found.mesh = logging.Logger(), remote
	defer func() { err = errors.Join(err, remote.Close()) }()
	noteIgnoredFlags(c, found.log)
	return work(c.Context, found)
}

// ownNode runs work with a node of its own that has no tunnel.
func ownNode(c *cli.Context, work func(context.Context, *daemon) error) error {
	settings, err := config.ReadNode(c)
	if err != nil {
		return err
	}
	return runNode(c, settings, work)
}

// runNode starts a node, runs work, and stops the node. A refusal of the node's invite ends the work.
func runNode(c *cli.Context, settings edgevpn.Config, work func(context.Context, *daemon) error) error {
	defer wake.Go(c.Context, trimMemory)()
	own, err := edgevpn.Start(c.Context, settings)
	if err != nil {
		return err
	}
	d := daemonAt(own.ControlSocket())
	d.own, d.log, d.mesh = own, own.Node().Logger(), own.Mesh()
	noteIgnoredFlags(c, d.log)
	ctx, cancel := context.WithCancel(c.Context)
	defer cancel()
	go func() {
		<-own.Done()
		cancel()
	}()
	if err = work(ctx, d); own.Err() != nil {
		err = nil // Close has the cause
	}
	return errors.Join(err, own.Close())
}

// servingAPI serves the node's API on further addresses while work runs.
func (d *daemon) servingAPI(ctx context.Context, endpoints []api.Endpoint, work func()) error {
	for _, endpoint := range endpoints {
		l, err := api.Listen(ctx, endpoint)
		if err != nil {
			return err
		}
		defer api.Forward(l, d.socket, d.log).Close()
		d.log.Info("serving the API", zap.Stringer("address", l.Addr()))
	}
	work()
	return nil
}
