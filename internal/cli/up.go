package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/routes"
)

func upCommand() *cli.Command {
	wait := &cli.DurationFlag{Name: "wait", Value: time.Minute, Usage: "give up waiting after `TIME`, and leave the node trying"}
	return &cli.Command{
		Name: "up", Usage: "join a network, now and at every boot, and wait until the node works",
		Description: "It installs the service if need be. The token or invite comes from --token-file, EDGEVPNTOKEN, standard input " +
			"or a prompt, and is needed only once. Other flags are saved for the service. If the node cannot start, or its invite is refused, all is put back as it was.",
		UsageText: `sudo edgevpn up                  # asks for the token or invite
cat token | sudo edgevpn up --name nas
sudo edgevpn up --instance work --token-file work.invite`,
		Flags: append(config.VPNFlags(), instanceFlag(), operatorFlag(), wait),
		Action: func(c *cli.Context) error {
			if c.Args().Present() {
				return errors.New("`edgevpn up` takes no arguments, which other users could read: run it alone and paste the token, or give --token-file FILE")
			}
			service, err := serviceMeant(c)
			if err != nil {
				return upDaemon(c, err)
			}
			return upService(c, service)
		},
	}
}

// upDaemon brings up the node of a daemon that runs already. noService says why none can be installed.
func upDaemon(c *cli.Context, noService error) error {
	if c.String("token-file") == "-" {
		return noService
	} else if namesToken(c) {
		network, err := config.ReadToken(c)
		if err != nil {
			return err
		}
		config.UseToken(c, network)
	}
	d, err := findDaemon(c, state.RoleVPN, state.RoleNode)
	if err != nil {
		return noService
	}
	if _, piped, err := pipedToken(c); err != nil {
		return err
	} else if piped {
		return fmt.Errorf("a daemon that runs takes no new token, and no service can be installed with it: %w", noService)
	}
	ctx, cancel := context.WithTimeout(c.Context, changeTimeout)
	defer cancel()
	if change := typedChange(c); len(change.Set) > 0 {
		if _, err := d.client.ChangeSettings(ctx, change); err != nil {
			return orOldDaemon(err)
		}
	}
	if err := d.client.Up(ctx); err != nil {
		return orOldDaemon(err)
	}
	return awaitUp(c, d.client, false, func() error { return nil })
}

func upService(c *cli.Context, service platform.Service) error {
	installed, missing := config.ReadTokenFile(service.TokenFile)
	if missing != nil && !namesToken(c) {
		if _, err := findDaemon(c, state.RoleVPN); err == nil {
			return upDaemon(c, errors.New("stop the daemon that was started by hand first"))
		}
	}
	if name := strings.TrimSpace(c.String(config.Operator)); name != "" {
		if err := checkOperator(c.Context, service, name); err != nil {
			return err
		}
	}
	given, err := takeToken(c, installed, missing == nil)
	if err != nil {
		return err
	}
	daemon := daemonAt(vpnSlot(service, given).Path(api.ControlSocket)).client
	ctx, cancel := context.WithTimeout(c.Context, statusTimeout)
	defer cancel()
	if missing == nil && given.Invite != nil && given.Base64() != installed.Base64() && given.ID() == installed.ID() && daemon.Ready(ctx) == nil {
		_, _ = fmt.Fprintln(c.App.Writer, "This node is a member already, so the invite stays unused.")
		given = installed
	}
	config.UseToken(c, given)
	plan, err := planInstall(c, service)
	if err != nil {
		return err
	}
	if c.IsSet(config.Operator) {
		plan.kept.Operator = strings.TrimSpace(c.String(config.Operator))
	}
	return plan.bringUp(c, daemon)
}

func checkOperator(ctx context.Context, service platform.Service, name string) error {
	_, err := platform.OperatorSocket(service.StateDir)
	if err == nil {
		_, err = platform.LookUpUser(ctx, name)
	}
	return err
}

// bringUp installs the plan, and restarts the service unless it runs just so.
func (p installPlan) bringUp(c *cli.Context, daemon *client.Client) error {
	before, complaint := storedInstallation(p.service), p.service.Complaints(c.Context)
	ran := answers(c.Context, p.slot.Slot)
	if ran && before.Token == nil {
		return errors.New("a daemon that was started by hand runs this node: stop it, and run this again")
	}
	wasInstalled := before.Token != nil && (ran || p.service.IsInstalled(c.Context))
	unchanged := ran && bytes.Equal(before.Token, p.files.Token) && p.keepsSettings() && isCurrent(c.Context, daemon)
	err := p.service.SetInstalled(c.Context, p.files)
	if err == nil && !unchanged {
		if err = restartBlocked(c, p.service, p.kept); err != nil {
			err = cmp.Or(complaint(), err)
		}
	}
	if err == nil {
		err = awaitUp(c, daemon, needsAdmin(p.network, c), complaint)
		if _, ended := errors.AsType[startError](err); !ended || unchanged {
			return err
		}
	}
	c.Context = context.WithoutCancel(c.Context)
	if failure := p.undo(c, before, wasInstalled, ran); failure != nil {
		return fmt.Errorf("%w; and in putting the service back as it was: %w", err, failure)
	}
	return fmt.Errorf("%w; nothing was changed", err)
}

// needsAdmin reports whether the node has nothing with which to ask a managed network for admission.
func needsAdmin(network token.Network, c *cli.Context) bool {
	return network.Managed() && network.Invite == nil && c.String("login") == ""
}

// isCurrent reports whether the node is up, in this release, and with all of its settings.
func isCurrent(ctx context.Context, daemon *client.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if settings, _ := daemon.Settings(ctx); settings.State != types.NodeUp {
		return false
	}
	status, err := daemon.Status(ctx)
	return err == nil && status.Self.Version == edgevpn.Version() &&
		!slices.ContainsFunc(status.Warnings, func(w health.Warning) bool { return w.Code == "restart-needed" || w.Code == "reload-failed" })
}

// undo puts back the service's files, and has it run if it ran.
func (p installPlan) undo(c *cli.Context, before *platform.Installation, wasInstalled, ran bool) error {
	if wasInstalled {
		if err := p.service.SetInstalled(c.Context, before); err != nil {
			return err
		} else if ran {
			return restartBlocked(c, p.service, p.keptBefore)
		}
		_, err := stopBlocked(c, p.service, p.keptBefore)
		return err
	}
	return errors.Join(stopAndUnblock(c, p.service, (*routes.Block).Lift), p.service.SetInstalled(c.Context, nil),
		p.keptBefore.Save(p.slot), putBack(p.service.TokenFile, before.Token), putBack(p.service.EnvFile, before.Settings))
}

// putBack gives a file its former content, which is nil if there was no file.
func putBack(path string, content []byte) error {
	if content == nil {
		return os.RemoveAll(path)
	}
	return os.WriteFile(path, content, 0o600)
}
