package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func blockCommand() *cli.Command {
	return &cli.Command{
		Name: "block", Usage: "keep the service's traffic from leaving beside its tunnel",
		Description: "systemd runs this at boot, before the network comes up, and so does a package's upgrade.",
		UsageText:   "sudo edgevpn block --instance work",
		Flags:       []cli.Flag{instanceFlag()},
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			if err := platform.This.CheckBlock(); err != nil {
				return err
			}
			b, err := readBlock(c, service)
			return errors.Join(err, b.restore())
		}),
	}
}

func unblockCommand() *cli.Command {
	return &cli.Command{
		Name: "unblock", Usage: "stop the service, and let its traffic leave directly",
		Description: "This needs no daemon. The block is back when the service next starts.",
		UsageText:   "sudo edgevpn unblock",
		Flags:       []cli.Flag{instanceFlag()},
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			if err := stopAndUnblock(c, service, (*routes.Block).Suspend); err != nil {
				return err
			}
			_, err := fmt.Fprintf(c.App.Writer, "%s is stopped, and nothing is blocked until it starts again or the host boots. `%s` prevents both.\n",
				service.Name, service.Command("down"))
			return err
		}),
	}
}

// serviceBlock is a service's block, with the settings that bear on it.
type serviceBlock struct {
	*routes.Block
	tunnel   string
	settings routes.Config
	onHost   bool
	down     bool
}

// readBlock returns as much as it can read, also with an error.
func readBlock(c *cli.Context, service platform.Service) (b serviceBlock, err error) {
	file, fileErr := config.ReadEnvFile(service.EnvFile, c.App.Flags, true)
	kept, keptErr := config.LoadKept(serviceSlot(service))
	b.tunnel, b.settings, b.onHost = kept.Over(file).Diversion()
	b.tunnel, b.down = cmp.Or(b.tunnel, service.Interface), kept.Down
	b.Block, err = routes.OpenBlock(service.StateDir)
	return b, errors.Join(fileErr, keptErr, err)
}

func (b serviceBlock) restore() error {
	if !b.onHost || b.down {
		return nil
	}
	return b.Restore(b.tunnel, b.settings)
}

// stopBlocked stops the service and stores what is kept for it. The block then
// fits the new settings: nothing leaves in between, and what they turn off is lifted.
func stopBlocked(c *cli.Context, service platform.Service, kept config.Kept) (serviceBlock, error) {
	// The daemon of an earlier release takes its own block along. What fails here, the new one reports.
	b, _ := readBlock(c, service)
	_ = b.restore()
	if err := service.SetRunning(c.Context, false); err != nil {
		return b, err
	}
	err := kept.Save(serviceSlot(service))
	switch b, _ = readBlock(c, service); {
	case b.down:
		_ = b.Suspend(b.tunnel)
	case b.onHost:
		_, _ = b.restore(), b.Trim(b.tunnel, b.settings)
	default:
		_ = b.Lift(b.tunnel)
	}
	return b, err
}

// restartBlocked is stopBlocked, and a start.
func restartBlocked(c *cli.Context, service platform.Service, kept config.Kept) error {
	b, err := stopBlocked(c, service, kept)
	if err != nil {
		return err
	}
	err = service.SetRunning(c.Context, true)
	if err != nil && b.Diverts() {
		return fmt.Errorf("%w; its traffic is blocked meanwhile, which `%s` lifts", err, service.Command("unblock"))
	}
	return err
}

func stopAndUnblock(c *cli.Context, service platform.Service, lift func(b *routes.Block, tunnel string) error) error {
	stopErr := service.SetRunning(c.Context, false)
	b, _ := readBlock(c, service) // no damaged file may keep the host shut in
	// A crash leaves the devices' port open. While the interface is there, the port is another daemon's.
	if _, err := net.InterfaceByName(b.tunnel); err != nil {
		_ = platform.OpenDevicePort(b.tunnel, 0) // which fails on a host that can have no firewall
	}
	return errors.Join(stopErr, lift(b.Block, b.tunnel), platform.SweepHosts())
}

// withBlockAdvice tells whoever asks a daemon that is gone why the internet is gone too.
func withBlockAdvice(err error) error {
	if errors.Is(err, errNoDaemon) && platform.Diverted() {
		return fmt.Errorf("%w; traffic is held back for an exit, which `sudo edgevpn unblock` lifts for a service", err)
	}
	return err
}

// blockEarly does the block unit's work where there is none, before anything can keep the daemon from starting.
func blockEarly(c *cli.Context) {
	if service, installed := platform.CurrentService(); installed && !service.BlocksAtBoot() {
		b, _ := readBlock(c, service) // the daemon reports what fails here
		_ = b.restore()
	}
}

// checkKeepBlock refuses --keep-block on a system that has no block.
func checkKeepBlock(c *cli.Context) error {
	if err := platform.This.CheckBlock(); err != nil && c.Bool("keep-block") {
		return fmt.Errorf("--keep-block: %w", err)
	}
	return nil
}

// keepBlock has the VPN of an installed service, or one with --keep-block,
// maintain its block. An error means that the block starts anew.
func keepBlock(c *cli.Context, settings *edgevpn.Config) (err error) {
	service, installed := platform.CurrentService()
	if !installed && settings.Mode == edgevpn.Kernel && c.Bool("keep-block") {
		return keepOwnBlock(c, settings)
	}
	if !installed || settings.Mode == edgevpn.Relay {
		return nil
	}
	settings.Block, err = routes.OpenBlock(service.StateDir)
	settings.Block.Advice = "run `" + service.Command("unblock") + "`"
	if settings.Mode == edgevpn.Kernel {
		settings.Warnings = func() []health.Warning { return checkUnit(service) }
	}
	return err
}

// keepOwnBlock also does the block unit's work, since a container's network may be new.
func keepOwnBlock(c *cli.Context, settings *edgevpn.Config) error {
	dir, err := config.ReadStateDir(c)
	if err != nil {
		return err
	}
	settings.Block, err = routes.OpenBlock(dir)
	settings.Block.Advice = "start this daemon without --exit-node and --accept-routes"
	_ = settings.Block.Restore(settings.WithDefaults().Tunnel.Interface, settings.Routes) // the daemon reports what fails here
	return err
}

// suspendBlock lifts the block that keepBlock has had a daemon maintain, and keeps its record.
func suspendBlock(c *cli.Context, stateDir string) error {
	if service, installed := platform.CurrentService(); installed {
		stateDir = service.StateDir
	} else if !c.Bool("keep-block") {
		return nil
	}
	b, _ := routes.OpenBlock(stateDir) // no damaged file may keep the host shut in
	return b.Suspend(c.String("interface"))
}

// checkUnit warns of units that the daemon, on its read-only file system, cannot renew.
func checkUnit(service platform.Service) []health.Warning {
	if service.BlocksAtBoot() {
		return nil
	}
	return []health.Warning{{
		Code:    "unit-outdated",
		Message: "the unit is an earlier release's, so traffic can leave in the clear during boot: run `" + service.Command("install") + "`",
	}}
}
