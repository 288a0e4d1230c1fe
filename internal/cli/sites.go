package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
)

func serveCommand() *cli.Command {
	return &cli.Command{
		Name: "serve", ArgsUsage: "[HOST:]PORT", Usage: "offer a local web service to members over HTTPS, and print its URL",
		Description: "The daemon serves it from now on, also after a restart, and tells the service who is calling in the headers Edgevpn-*. " +
			"With no argument, the command lists what is served.",
		UsageText: `sudo edgevpn serve 3000
sudo edgevpn serve --name wiki 8080
sudo edgevpn serve remove wiki`,
		Flags: clientFlags(
			&cli.StringFlag{Name: "name", DefaultText: "this node's", Usage: "serve it under a `NAME` of its own"},
			&cli.UintFlag{Name: "port", DefaultText: "443, or 8443 if that is taken", Usage: "have members connect to `PORT`"},
			jsonFlag()),
		Action: viaDaemon(0, 1, addSite),
		Subcommands: []*cli.Command{{
			Name: "list", Aliases: []string{"ls", "status"}, Usage: "list the web services that this node serves",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, 0, listSites),
		}, {
			Name: "remove", Aliases: []string{"rm"}, ArgsUsage: "[NAME | URL]", Usage: "stop serving one; with no argument, the one under this node's name",
			Flags: clientFlags(&cli.StringFlag{Name: "name", Usage: "the `NAME`, in place of the argument"}),
			Action: viaDaemon(0, 1, func(c *cli.Context, daemon *client.Client, _ []string) error {
				if err := checkSiteName(c); err != nil {
					return err
				}
				return daemon.RemoveSite(c.Context, cmp.Or(c.String("name"), c.Args().First()))
			}),
		}},
	}
}

// checkSiteName keeps a script's unset variable from standing for the site under the node's own name.
func checkSiteName(c *cli.Context) error {
	if c.IsSet("name") && strings.TrimSpace(c.String("name")) == "" {
		return errors.New("--name is empty: give a name such as wiki, or leave the flag out for this node's own")
	}
	return nil
}

func addSite(c *cli.Context, daemon *client.Client, args []string) error {
	port := c.Uint("port")
	switch err := checkSiteName(c); {
	case err != nil:
		return err
	case len(args) == 0 && (c.IsSet("name") || c.IsSet("port")):
		return errors.New("the service's own port is missing: give it last, as in `edgevpn serve --name wiki 3000`")
	case len(args) == 0:
		return listSites(c, daemon, args)
	case port > math.MaxUint16 || port == 0 && c.IsSet("port"):
		return fmt.Errorf("--port %d is no port: use one from 1 to 65535", port)
	}
	site, err := daemon.AddSite(c.Context, types.Site{Name: c.String("name"), Target: args[0], Port: uint16(port)})
	if err != nil {
		return err
	}
	if err := show(c, site, func(t *table, s types.SiteStatus) { t.row(s.URL) }); err != nil || c.Bool("json") {
		return err
	}
	notes := newTable(c.App.ErrWriter)
	if site.Problem != "" {
		notes.row("For now, " + site.Problem + ".")
	}
	for _, note := range site.Notes {
		notes.row(note)
	}
	return notes.flush()
}

func listSites(c *cli.Context, daemon *client.Client, _ []string) error {
	all, err := daemon.Sites(c.Context)
	if err != nil {
		return err
	}
	return show(c, all, func(t *table, all []types.SiteStatus) {
		t.row("NAME", "URL", "TARGET", "STATE")
		for _, s := range all {
			t.row(orDash(s.Name), orDash(s.URL), s.Target, cmp.Or(s.Problem, "serving"))
		}
	})
}
