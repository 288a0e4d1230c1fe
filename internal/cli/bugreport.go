package cli

import (
	"runtime"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
)

// bugreport is built from what the API tells any client, and so holds no
// token, key, flag or variable. It leaves out the ledger's keys and values,
// which are the user's own data.
type bugreport struct {
	Time     time.Time      `json:"time"`
	Version  string         `json:"version"`
	Platform string         `json:"platform"`
	Status   types.Status   `json:"status"`
	Netcheck types.Netcheck `json:"netcheck"`
}

func bugreportCommand() *cli.Command {
	return &cli.Command{
		Name: "bugreport", Usage: "print what a bug report needs, with no secret in it",
		UsageText:   "sudo edgevpn bugreport > report.json",
		Description: "It shows members' names and addresses, so read it before you publish it.",
		Flags:       clientFlags(),
		Action: viaDaemon(0, 0, func(c *cli.Context, daemon *client.Client, _ []string) (err error) {
			report := bugreport{
				Time: time.Now(), Version: edgevpn.Version(),
				Platform: runtime.GOOS + "/" + runtime.GOARCH + " " + runtime.Version(),
			}
			if report.Status, err = daemon.Status(c.Context); err != nil {
				return err
			}
			if report.Netcheck, err = daemon.Netcheck(c.Context); err != nil {
				return err
			}
			return printJSON(c.App.Writer, report, "  ")
		}),
	}
}
