package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/internal/wake"
)

func acmeCommand() *cli.Command {
	return &cli.Command{
		Name: "acme", Usage: "keep certificates from a public authority for names in the network's zones",
		Subcommands: []*cli.Command{{
			Name: "add", ArgsUsage: "NAME", Usage: "get a certificate for a name or a wildcard, and keep it renewed",
			Description: "The domain must be delegated to a zone that this node may write. Public authorities publish the names that they certify.",
			Flags: clientFlags(
				&cli.StringFlag{Name: "directory", DefaultText: "the name's, or Let's Encrypt's", Usage: "use the authority whose ACME directory is at `URL`"},
				&cli.StringFlag{Name: "email", Usage: "give the authority this `ADDRESS` for a new account"},
				&cli.BoolFlag{Name: "agree-terms", Usage: "agree to the authority's terms without being asked"}),
			Action: viaDaemon(1, 1, addACMEName),
		}, {
			Name: "remove", Aliases: []string{"rm"}, ArgsUsage: "NAME", Usage: "stop renewing a certificate, and destroy its key",
			Flags: clientFlags(),
			Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
				return daemon.RemoveACMEName(c.Context, args[0])
			}),
		}},
	}
}

func addACMEName(c *cli.Context, daemon *client.Client, args []string) error {
	wanted := types.NewACMEName{Name: args[0], Directory: c.String("directory"), Email: c.String("email")}
	answer, err := daemon.AddACMEName(c.Context, wanted)
	if err == nil && answer.Terms != "" {
		if err = askConsent(c, text.Plain(answer.Terms)); err == nil {
			wanted.AgreedTerms = answer.Terms
			answer, err = daemon.AddACMEName(c.Context, wanted)
		}
	}
	if err != nil {
		return err
	} else if answer.Terms != "" {
		return errors.New("the authority has changed its terms meanwhile: run this again")
	}
	for {
		status, err := daemon.Certificates(c.Context)
		if err != nil {
			return fmt.Errorf("the daemon goes on with the order, and `edgevpn ca status` shows how that ends: %w", err)
		}
		switch i := slices.IndexFunc(status.ACME, func(n types.ACMEName) bool { return n.Name == answer.Name }); {
		case i < 0:
			return fmt.Errorf("%s was removed meanwhile", answer.Name)
		case status.ACME[i].Ordering:
			wake.Sleep(c.Context, 200*time.Millisecond)
		case status.ACME[i].Problem != "":
			return fmt.Errorf("%s\nThe daemon keeps trying, until `edgevpn ca acme remove '%s'`", text.Plain(status.ACME[i].Problem), answer.Name)
		default:
			return printValue(c.App.Writer, describeACMEName(status.ACME[i])+
				"\nThe daemon renews it. Give the name this node's address in the zone, and use it with `edgevpn serve --name`.")
		}
	}
}

// askConsent returns nil if the user agrees to an authority's terms, by the flag or at a terminal.
func askConsent(c *cli.Context, terms string) error {
	if c.Bool("agree-terms") {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "You agree to the authority's terms, at %s\n", terms)
		return nil
	}
	if in, isFile := c.App.Reader.(io.Writer); isFile && isTerminal(in) && isTerminal(c.App.ErrWriter) {
		_, _ = fmt.Fprintf(c.App.ErrWriter, "The authority may publish the name, and its terms are at %s\nDo you agree to them? [y/N] ", terms)
		if agrees(c.Context, bufio.NewScanner(c.App.Reader)) {
			return nil
		}
	}
	return fmt.Errorf("nothing was ordered: read the authority's terms at %s and give --agree-terms if you agree to them", terms)
}

func describeACMEName(n types.ACMEName) string {
	state := n.Name + " has no certificate yet"
	if !n.Expires.IsZero() {
		state = n.Name + " has a certificate until " + localTime(n.Expires)
	}
	if n.Problem != "" {
		state += ": " + n.Problem
	}
	return state
}
