package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
)

func instanceFlag() cli.Flag {
	return &cli.StringFlag{Name: "instance", Usage: "the `NAME` of a further network on this host, which runs as edgevpn@NAME"}
}

// acceptInstance lets every command that finds a daemon by its state directory find it by --instance.
func acceptInstance(commands []*cli.Command) {
	for _, command := range commands {
		own := &cli.Command{Flags: command.Flags}
		if findFlag(own, "state-dir") != nil && findFlag(own, "instance") == nil && findFlag(own, "env-file") == nil {
			command.Flags = append(slices.Clip(command.Flags), instanceFlag())
		}
		acceptInstance(command.Subcommands)
	}
}

// serviceMeant returns the service that a command is about, if this user can change it.
func serviceMeant(c *cli.Context) (platform.Service, error) {
	if c.String("state-dir") == "" {
		return platform.OpenService(c.String("instance"))
	}
	dir, err := config.ReadStateDir(c)
	if err != nil {
		return platform.Service{}, err
	}
	instance, isService := platform.InstanceOf(dir)
	service, err := platform.OpenService(instance)
	if err == nil && !isService {
		return platform.Service{}, errors.New("no daemon runs in that --state-dir, and the service has a directory of its own: leave the flag out")
	}
	return service, err
}

// vpnSlot returns the folder that a service's node has in that network. It need not exist.
func vpnSlot(service platform.Service, network token.Network) *state.Dir {
	return &state.Dir{Slot: state.SlotAt(service.StateDir, network.ID().String(), state.RoleVPN, 0)}
}

// serviceSlot returns the folder of an installed service's node, or nil. If the token is damaged, it is any VPN's.
func serviceSlot(service platform.Service) *state.Dir {
	if network, err := config.ReadTokenFile(service.TokenFile); err == nil {
		return vpnSlot(service, network)
	} else if _, err := os.Stat(service.TokenFile); err != nil {
		return nil
	}
	slots, _ := state.List(service.StateDir)
	if i := slices.IndexFunc(slots, func(s state.Slot) bool { return s.Role == state.RoleVPN }); i >= 0 {
		return &state.Dir{Slot: slots[i]}
	}
	return nil
}

// stateDirMeant is the service's directory, unless the command names another.
func stateDirMeant(c *cli.Context) string {
	if dir, err := config.ReadStateDir(c); err == nil && (c.String("state-dir") != "" || c.String("instance") != "") {
		return dir
	}
	return edgevpn.SystemStateDir
}

// operatedDaemon returns the service's daemon if this user is its operator, and else nil.
// A token must be that of its network.
func operatedDaemon(c *cli.Context) *daemon {
	if _, err := config.ReadStateDir(c); platform.IsRoot() || err != nil && c.String("instance") != "" {
		return nil
	}
	socket, err := platform.OperatorSocket(stateDirMeant(c))
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.Context, statusTimeout)
	defer cancel()
	d := daemonAt(socket)
	settings, err := d.client.Settings(ctx)
	if _, answered := errors.AsType[*client.Error](err); err != nil && !answered || !meansNetwork(c, settings.Network) {
		return nil
	}
	return d
}

// meansNetwork is false if the command was given the token of a network with another ID.
func meansNetwork(c *cli.Context, id string) bool {
	network, err := config.ReadToken(c)
	return errors.Is(err, config.ErrNoToken) || err == nil && network.ID().String() == id
}

// commandIn returns the command line that runs a subcommand for the daemon with that state directory.
func commandIn(stateDir, name string) string {
	instance, isService := platform.InstanceOf(stateDir)
	switch usual, _ := edgevpn.DefaultStateDir(); {
	case instance != "":
		name += " --instance " + instance
	case !isService && stateDir != usual && strings.Contains(stateDir, " "):
		name += ` --state-dir "` + stateDir + `"`
	case !isService && stateDir != usual:
		name += " --state-dir " + stateDir
	}
	return "edgevpn " + name
}

// commandFor returns what this user types to run a subcommand for the same daemon.
func commandFor(c *cli.Context, name string) string {
	line := commandIn(stateDirMeant(c), name)
	if platform.IsRoot() {
		return platform.This.AsRoot(line)
	}
	return line
}
