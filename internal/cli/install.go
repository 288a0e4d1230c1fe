package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func installCommand() *cli.Command {
	return &cli.Command{
		Name: "install", Usage: "run the VPN as a service, now and at every boot",
		Description: "The flags that it is given are saved for the service. Run it again to change them. `edgevpn up` does the same, and waits until the node works.",
		UsageText: `sudo edgevpn install --token-file token --name nas
sudo edgevpn install --token-file work.token --instance work --subnet 10.2.0.0/24`,
		Flags: append(config.VPNFlags(), instanceFlag()),
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			plan, err := planInstall(c, service)
			if err != nil {
				return err
			}
			folder := filepath.Dir(plan.slot.Folder)
			if _, err := os.Stat(folder); err != nil && plan.network.Managed() && plan.network.Invite == nil {
				fmt.Fprintf(c.App.Writer, "The service gets a new identity, which an admin must admit with `edgevpn members add`. "+
					"If this host is a member already, stop the service and put that state directory's folder in place of %s.\n", folder)
			}
			if err := service.SetInstalled(c.Context, plan.files); err != nil {
				return err
			}
			if err := restartBlocked(c, service, plan.kept); err != nil {
				return err
			}
			_, err = fmt.Fprintf(c.App.Writer, "%s is running, with the settings in %s. See `%s`.\n", service.Name, service.EnvFile, service.Command("status"))
			return err
		}),
	}
}

// installPlan is what a service is to run with.
type installPlan struct {
	service platform.Service
	network token.Network
	slot    *state.Dir
	files   *platform.Installation
	// newValues is whether the command changes anything in the environment file.
	newValues        bool
	keptBefore, kept config.Kept
}

// planInstall checks the command's flags. They replace what `edgevpn set` has kept for them.
func planInstall(c *cli.Context, service platform.Service) (p installPlan, err error) {
	if err := chooseToken(c, service); err != nil {
		return p, err
	}
	checked, err := config.ReadVPN(c)
	if err := cmp.Or(err, checked.Compat035.CheckLedgerState(), checkKeepBlock(c)); err != nil {
		return p, err
	}
	values, err := valuesToInstall(c, service)
	if err != nil {
		return p, err
	}
	file, err := config.ReadEnvFile(service.EnvFile, c.App.Flags, true)
	if err != nil {
		return p, err
	}
	p = installPlan{service: service, network: checked.Token, slot: vpnSlot(service, checked.Token)}
	p.files = &platform.Installation{Token: []byte(p.network.Base64() + "\n")}
	if p.files.Settings, err = file.With(values); err != nil {
		return p, err
	}
	for variable, value := range values {
		was, found := file.Values[variable]
		p.newValues = p.newValues || !found || was != value
	}
	p.keptBefore, err = config.LoadKept(p.slot)
	p.kept = p.keptBefore.Without(func(variable string) bool { _, given := values[variable]; return given })
	p.kept.Down = false
	return p, err
}

// keepsSettings reports whether the plan leaves every setting as it is.
func (p installPlan) keepsSettings() bool {
	return !p.newValues && len(p.kept.Values) == len(p.keptBefore.Values) && p.kept.Operator == p.keptBefore.Operator
}

func uninstallCommand() *cli.Command {
	return &cli.Command{
		Name: "uninstall", Usage: "stop and remove what install set up, lift its block, and remove the network's root certificate",
		UsageText: "sudo edgevpn uninstall --instance work --purge",
		Flags:     []cli.Flag{instanceFlag(), &cli.BoolFlag{Name: "purge", Usage: "also delete the token, settings, identity and ledger, and any admin key"}},
		Action: viaService(func(c *cli.Context, service platform.Service) error {
			if err := errors.Join(stopAndUnblock(c, service, (*routes.Block).Lift), service.SetInstalled(c.Context, nil)); err != nil {
				return err
			}
			// A daemon that is started by hand from now on is meant to connect.
			if kept, _ := config.LoadKept(serviceSlot(service)); kept.Down && !c.Bool("purge") {
				kept.Down = false
				if err := kept.Save(serviceSlot(service)); err != nil {
					return err
				}
			}
			if err := removeRootOf(c, service); err != nil {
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

// valuesToInstall returns the flags that were given, by their variables.
func valuesToInstall(c *cli.Context, service platform.Service) (map[string]string, error) {
	if dir, err := config.ReadStateDir(c); err != nil || c.IsSet("state-dir") && dir != service.StateDir {
		return nil, fmt.Errorf("the service keeps its state in %s: leave --state-dir out, and move that directory's content there", service.StateDir)
	}
	values := map[string]string{}
	ignored, unsaved := config.IgnoredFlags(c), []string{"instance", "state-dir", "token", "token-file", "config", "wait", config.Operator}
	for _, flag := range c.Command.Flags {
		name := flag.Names()[0]
		if !c.IsSet(name) || slices.Contains(ignored, "--"+name) || slices.Contains(unsaved, name) {
			continue
		}
		if config.Variable(flag) == "" {
			return nil, fmt.Errorf("--%s cannot be saved for the service: leave it out", name)
		}
		values[config.Variable(flag)] = config.FlagText(c, flag)
	}
	return values, nil
}
