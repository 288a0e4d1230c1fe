package cli

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
)

func whoisCommand() *cli.Command {
	return &cli.Command{
		Name: "whois", ArgsUsage: "MEMBER", Description: memberHelp,
		Usage: "name the member, the person and the tags behind an address or a name",
		UsageText: `sudo edgevpn whois 10.1.0.7
sudo edgevpn whois --json 10.1.0.7:51234`,
		Flags: clientFlags(jsonFlag()), Action: viaDaemon(1, 1, whois),
	}
}

func whois(c *cli.Context, daemon *client.Client, args []string) error {
	who, err := daemon.WhoIs(c.Context, args[0])
	if err != nil {
		return err
	}
	return show(c, who, func(t *table, who types.Identity) {
		t.row("name", orDash(who.Name))
		t.row("id", who.ID.String())
		t.row("user", orDash(who.User))
		t.row("tags", orDash(strings.Join(who.Tags, ", ")))
		t.row("state", string(stateOrLease(who.State, who.Live))+describeEnd(who.Ephemeral, who.Until))
	})
}
