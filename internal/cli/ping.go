package cli

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
)

func pingCommand() *cli.Command {
	return &cli.Command{
		Name: "ping", ArgsUsage: "MEMBER[:PORT]", Description: memberHelp,
		Usage: "ping a member and show the path and why it was chosen, or try a port and name what is in the way",
		UsageText: `sudo edgevpn ping nas
sudo edgevpn ping --count 10 10.1.0.7
sudo edgevpn ping db:22
sudo edgevpn ping --json '[fd00::7]:53/udp'`,
		Flags: clientFlags(jsonFlag(), &cli.UintFlag{
			Name: "count", Aliases: []string{"c"}, DefaultText: "until the path is direct, and at most 5; with a port, 1",
			Usage: "send `N` pings",
		}),
		Action: viaDaemon(1, 1, ping),
	}
}

// ping succeeds if any ping was answered.
func ping(c *cli.Context, daemon *client.Client, args []string) error {
	if namesPort(args[0]) {
		return pingPort(c, daemon, args[0])
	}
	count, untilDirect := c.Uint("count"), false
	if count == 0 {
		count, untilDirect = 5, true
	}
	second := time.NewTicker(time.Second)
	defer second.Stop()
	answered, why := false, ""
	for sent := uint(1); ; sent++ {
		pong, err := daemon.Ping(c.Context, args[0])
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status != http.StatusGatewayTimeout {
			return err
		}
		if err == nil {
			if err := printPong(c, pong, !answered); err != nil {
				return err
			}
			answered, why = true, pong.Why
		}
		if sent == count || untilDirect && (pong.Path == "direct" || err != nil && !answered) || c.Err() != nil {
			if answered {
				return printWhy(c, why)
			}
			return err
		}
		wake.Wait(c.Context, second.C)
	}
}

func printPong(c *cli.Context, pong types.Pong, first bool) error {
	if c.Bool("json") {
		return printJSON(c.App.Writer, pong, "")
	}
	t, notes := newTable(c.App.Writer), newTable(c.App.ErrWriter)
	if t.row(describePong(pong)); first && pong.Note != "" {
		notes.row("note: " + pong.Note + "; this rule would allow the system's ping:")
		notes.row("  - " + pong.Rule)
	}
	return errors.Join(t.flush(), notes.flush())
}

// printWhy leaves standard output to the pongs, which programs read.
func printWhy(c *cli.Context, why string) error {
	if why == "" || c.Bool("json") {
		return nil
	}
	t := newTable(c.App.ErrWriter)
	t.row("why: " + why)
	return t.flush()
}

func describePong(pong types.Pong) string {
	way := pong.Path
	if first := endpoint(pong.Route, pong.ViaName); first != "-" {
		way += " " + first
	}
	return fmt.Sprintf("pong from %s: %s, %s", pong.Name, way, latency(pong.LatencyMS))
}
