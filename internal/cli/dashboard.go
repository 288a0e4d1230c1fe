package cli

import (
	"bufio"
	"fmt"
	"io"
	"math"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/node/state"
)

func dashboardCommand() *cli.Command {
	return &cli.Command{
		Name: "dashboard", Usage: "open the dashboard through a link that works once, to run the network from a browser",
		Description: "It serves the page on loopback until Ctrl-C, and the page can do what this user's commands can. The daemon needs no --api.",
		UsageText: `sudo edgevpn dashboard
sudo edgevpn dashboard --port 8484   # behind an SSH port forward`,
		Flags: adminFlags(
			&cli.UintFlag{Name: "port", DefaultText: "any that is free", Usage: "serve the page on `PORT` of 127.0.0.1"},
			&cli.BoolFlag{Name: "no-browser", Usage: "only print the link"},
		),
		Action: withOperands(0, 0, serveDashboard),
	}
}

func serveDashboard(c *cli.Context, _ []string) error {
	port := c.Uint("port")
	if port > math.MaxUint16 {
		return fmt.Errorf("--port %d is no port: give one up to %d", port, math.MaxUint16)
	}
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode, state.RoleClient)
	if err != nil {
		return err
	}
	dashboard, err := api.ServeDashboard(c.Context, uint16(port), found.socket, pageActions{c, found}.all(), zap.NewNop())
	if err != nil {
		return err
	}
	defer dashboard.Close()

	tell := func(format string, args ...any) { _, _ = fmt.Fprintf(c.App.ErrWriter, format+"\n", args...) }
	link := dashboard.NewLink()
	tell("This link works once, within %.0f minutes, and lets a browser act as you:", api.LinkLifetime.Minutes())
	if _, err := fmt.Fprintln(c.App.Writer, link); err != nil {
		return err
	}
	forget := func() {}
	if !c.Bool("no-browser") {
		if remove, err := platform.OpenInBrowser(link); err == nil { // otherwise the printed link will do
			forget = remove
		}
	}
	defer forget()
	tell("From another machine, first run: ssh -N -o ExitOnForwardFailure=yes -L %s:%[1]s HOST", dashboard.Addr())
	tell("Enter prints a new link. Ctrl-C ends the dashboard and its sessions.")
	for enter := linesOf(c.App.Reader); ; forget() {
		select {
		case <-dashboard.Opened():
			tell("The link has been opened. If that was not you, press Ctrl-C and read `edgevpn audit`.")
		case <-enter:
			if _, err := fmt.Fprintln(c.App.Writer, dashboard.NewLink()); err != nil {
				return err
			}
		case <-c.Done():
			return nil
		}
	}
}

// linesOf receives whenever a line has been typed.
func linesOf(in io.Reader) <-chan struct{} {
	typed := make(chan struct{}, 1)
	go func() {
		for lines := bufio.NewScanner(in); lines.Scan(); {
			wake.Up(typed)
		}
	}()
	return typed
}
