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
		Name: "ping", ArgsUsage: "MEMBER", Description: memberHelp,
		Usage: "ping a member inside the tunnel, and show the path taken",
		UsageText: `sudo edgevpn ping nas
sudo edgevpn ping --count 10 10.1.0.7`,
		Flags: clientFlags(jsonFlag(), &cli.UintFlag{
			Name: "count", Aliases: []string{"c"}, DefaultText: "until the path is direct, and at most 5",
			Usage: "send `N` pings",
		}),
		Action: viaDaemon(1, 1, ping),
	}
}

// ping succeeds if any ping was answered.
func ping(c *cli.Context, daemon *client.Client, args []string) error {
	count, untilDirect := c.Uint("count"), false
	if count == 0 {
		count, untilDirect = 5, true
	}
	second := time.NewTicker(time.Second)
	defer second.Stop()
	answered := false
	for sent := uint(1); ; sent++ {
		pong, err := daemon.Ping(c.Context, args[0])
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Status != http.StatusGatewayTimeout {
			return err
		}
		if err == nil {
			answered = true
			if err := printPong(c, pong); err != nil {
				return err
			}
		}
		if sent == count || untilDirect && (pong.Path == "direct" || err != nil && !answered) || c.Err() != nil {
			if answered {
				return nil
			}
			return err
		}
		wake.Wait(c.Context, second.C)
	}
}

func printPong(c *cli.Context, pong types.Pong) error {
	if c.Bool("json") {
		return printJSON(c.App.Writer, pong, "")
	}
	way := pong.Path
	if first := endpoint(pong.Route, pong.ViaName); first != "-" {
		way += " " + first
	}
	t := newTable(c.App.Writer)
	t.row(fmt.Sprintf("pong from %s: %s, %s", pong.Name, way, latency(pong.LatencyMS)))
	return t.flush()
}
