package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

// statePoll is how often a daemon is asked whether it is up or down yet.
const statePoll = 100 * time.Millisecond

func downCommand() *cli.Command {
	return &cli.Command{
		Name: "down", Usage: "disconnect, and stay so across reboots until up",
		Description: "The interface, routes, names and any block are removed. The token, the identity and the settings stay.",
		UsageText:   "sudo edgevpn down",
		Flags:       clientFlags(),
		Action: withOperands(0, 0, func(c *cli.Context, _ []string) error {
			if err := down(c); err != nil {
				return err
			}
			_, err := fmt.Fprintf(c.App.Writer, "This node is down, and stays so until `%s`.\n", commandFor(c, "up"))
			return err
		}),
	}
}

func down(c *cli.Context) error {
	service, err := serviceMeant(c)
	if slot := serviceSlot(service); err == nil && slot != nil && meansNetwork(c, slot.Network) {
		if err = askDown(c.Context, daemonAt(slot.Path(api.ControlSocket)).client); err != nil {
			err = forceDown(c, service, errors.Is(err, errOldDaemon))
		}
		return err
	}
	d, err := findDaemon(c, state.RoleVPN, state.RoleNode)
	if err != nil {
		return err
	}
	return askDown(c.Context, d.client)
}

func askDown(ctx context.Context, daemon *client.Client) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	if err := daemon.Down(ctx); err != nil {
		return orOldDaemon(err)
	}
	for {
		switch settings, _ := daemon.Settings(ctx); { // nothing answers for a moment
		case settings.State == types.NodeDown && settings.Failure != "":
			return fmt.Errorf("the node is down, but has not left the host as it was: %s", settings.Failure)
		case settings.State == types.NodeDown:
			return nil
		case !wake.Sleep(ctx, statePoll):
			return errors.New("the node has not gone down yet: see the daemon's log, or run this again as root")
		}
	}
}

// forceDown does it for a service that is stopped, broken, or of an earlier release, which is then replaced.
func forceDown(c *cli.Context, service platform.Service, outdated bool) error {
	slot := serviceSlot(service)
	err := stopAndUnblock(c, service, (*routes.Block).Suspend)
	kept, unreadable := config.LoadKept(slot)
	if unreadable != nil {
		return errors.Join(err, fmt.Errorf("the service is stopped, but may start at the next boot: %w", unreadable))
	}
	kept.Down = true
	if err = errors.Join(err, kept.Save(slot)); err != nil {
		return err
	}
	if outdated {
		if err := service.SetInstalled(c.Context, storedInstallation(service)); err != nil {
			return err
		}
	}
	// The daemon is needed for `set` and for the operator. The node is down without it too.
	if service.SetRunning(c.Context, true) != nil {
		return service.SetRunning(c.Context, false)
	}
	if _, err := daemonAt(slot.Path(api.ControlSocket)).client.Settings(c.Context); !outdated && errors.Is(orOldDaemon(err), errOldDaemon) {
		return forceDown(c, service, true)
	}
	return nil
}

// storedInstallation returns the service's files as they are. One that is missing is nil.
func storedInstallation(service platform.Service) *platform.Installation {
	token, _ := os.ReadFile(service.TokenFile)
	settings, _ := os.ReadFile(service.EnvFile)
	return &platform.Installation{Token: token, Settings: settings}
}
