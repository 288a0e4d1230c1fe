package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

func peergaterCommand() *cli.Command {
	return &cli.Command{
		Name: "peergater", Usage: "make keys for an open network's trust zone",
		UsageText: "edgevpn peergater ecdsa-genkey",
		Subcommands: []*cli.Command{{
			Name: "ecdsa-genkey", Usage: "print a new pair of keys",
			Flags: []cli.Flag{
				&cli.BoolFlag{Name: "privkey", Usage: "print only the private key"},
				&cli.BoolFlag{Name: "pubkey", Usage: "print only the public key"},
			},
			Action: func(c *cli.Context) error {
				private, public, err := peerguard.GenerateKey()
				switch {
				case err != nil:
				case c.Bool("privkey") == c.Bool("pubkey"):
					_, err = fmt.Fprintf(c.App.Writer, "Private key: %s\nPublic key: %s\n", private, public)
				case c.Bool("privkey"):
					_, err = fmt.Fprint(c.App.Writer, private)
				default:
					_, err = fmt.Fprint(c.App.Writer, public)
				}
				return err
			},
		}},
	}
}
