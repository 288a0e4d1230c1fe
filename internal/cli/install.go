package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func instanceFlag() cli.Flag {
	return &cli.StringFlag{Name: "instance", Usage: "the `NAME` of a further network on this host, which runs as edgevpn@NAME"}
}

func installCommand() *cli.Command {
	return &cli.Command{
		Name: "install", Usage: "run the VPN as a service, now and at every boot",
		Description: "The flags that it is given are saved for the service. Run it again to change them.",
		UsageText: `sudo edgevpn install --token-file token --name nas
sudo edgevpn install --token-file work.token --instance work --subnet 10.2.0.0/24`,
		Flags: append(config.VPNFlags(), instanceFlag()),
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			if err := chooseToken(c, service); err != nil {
				return err
			}
			checked, err := config.ReadVPN(c)
			if err := cmp.Or(err, checked.Compat035.CheckLedgerState(), checkKeepBlock(c)); err != nil {
				return err
			}
			settings, err := settingsToInstall(c, service)
			if err != nil {
				return err
			}
			network := checked.Token
			folder := filepath.Join(service.StateDir, network.ID().String())
			if _, err := os.Stat(folder); err != nil && network.Managed() && network.Invite == nil {
				fmt.Fprintf(c.App.Writer, "The service gets a new identity, which an admin must admit with `edgevpn members add`. "+
					"If this host is a member already, stop the service and put that state directory's folder in place of %s.\n", folder)
			}
			if err := service.SetInstalled(c.Context, &platform.Installation{Token: []byte(network.Base64() + "\n"), Settings: settings}); err != nil {
				return err
			}
			if err := restartBlocked(c, service); err != nil {
				return err
			}
			status := platform.This.AsRoot("edgevpn status")
			if service.StateDir != edgevpn.SystemStateDir {
				status += " --state-dir " + quotePath(service.StateDir)
			}
			_, err = fmt.Fprintf(c.App.Writer, "%s is running, with the settings in %s. See `%s`.\n", service.Name, service.EnvFile, status)
			return err
		}),
	}
}

// quotePath returns a path as any shell takes it.
func quotePath(path string) string {
	if strings.Contains(path, " ") {
		return `"` + path + `"`
	}
	return path
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name: "uninstall", Usage: "stop and remove what install set up, and lift its block",
		UsageText: "sudo edgevpn uninstall --instance work --purge",
		Flags:     []cli.Flag{instanceFlag(), &cli.BoolFlag{Name: "purge", Usage: "also delete the token, settings, identity and ledger, and any admin key"}},
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			if err := errors.Join(stopAndUnblock(c, service, (*routes.Block).Lift), service.SetInstalled(c.Context, nil)); err != nil {
				return err
			}
			if c.Bool("purge") {
				if network, err := config.ReadTokenFile(service.TokenFile); err == nil {
					return service.Purge(network.ID().String())
				}
				return service.Purge("")
			}
			_, err := fmt.Fprintf(c.App.Writer, "%s is removed. %s, %s and %s are kept, unless you add --purge.\n",
				service.Name, service.TokenFile, service.EnvFile, service.StateDir)
			return err
		}),
	}
}

func viaService(action func(*cli.Context, platform.Service) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		if _, err := operands(c, 0, 0); err != nil {
			return err
		}
		service, err := platform.OpenService(c.String("instance"))
		if err != nil {
			return err
		}
		return action(c, service)
	}
}

// chooseToken falls back on the token that was installed before, and refuses
// to replace that of another network, of which the file may be the only copy.
func chooseToken(c *cli.Context, service platform.Service) error {
	installed, err := config.ReadTokenFile(service.TokenFile)
	if err != nil {
		return nil //nolint:nilerr // there is no token to keep
	}
	given, err := config.ReadToken(c)
	if errors.Is(err, config.ErrNoToken) {
		return c.Set("token-file", service.TokenFile)
	} else if err == nil && given.ID() != installed.ID() {
		return fmt.Errorf("%s holds another network's token: add --instance NAME to run both, or delete that file", service.TokenFile)
	}
	return err
}

// settingsToInstall returns the service's environment file, with the flags that were given.
func settingsToInstall(c *cli.Context, service platform.Service) ([]byte, error) {
	if dir, err := config.ReadStateDir(c); err != nil || c.IsSet("state-dir") && dir != service.StateDir {
		return nil, fmt.Errorf("the service keeps its state in %s: leave --state-dir out, and move that directory's content there", service.StateDir)
	}
	values := map[string]string{}
	ignored := config.IgnoredFlags(c)
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		if !c.IsSet(name) || slices.Contains(ignored, "--"+name) || slices.Contains([]string{"instance", "state-dir", "token", "token-file", "config"}, name) {
			continue
		}
		if config.Variable(flag) == "" {
			return nil, fmt.Errorf("--%s cannot be saved for the service: leave it out", name)
		}
		values[config.Variable(flag)] = flagText(c, flag)
	}
	file, err := config.ReadEnvFile(service.EnvFile, c.App.Flags, true)
	if err != nil {
		return nil, err
	}
	return file.With(values)
}

// flagText returns a flag's value as its variable would give it.
func flagText(c *cli.Context, flag cli.Flag) string {
	name := flag.Names()[0]
	if _, isList := flag.(*cli.StringSliceFlag); isList {
		return strings.Join(c.StringSlice(name), ",")
	}
	return fmt.Sprint(c.Value(name))
}
