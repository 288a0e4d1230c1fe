package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
)

func generateFlags() []cli.Flag {
	const category = "New network"
	return []cli.Flag{
		&cli.BoolFlag{Name: "g", Category: category, Usage: "print a new network's token as YAML, for --config", DisableDefaultText: true},
		&cli.BoolFlag{Name: "b", Category: category, Usage: "with -g, print it as one line of base64", DisableDefaultText: true},
		&cli.IntFlag{
			Name: "key-otp-interval", Category: category, Value: token.DefaultInterval,
			Usage: "with -g, change the network's meeting point in the DHT every `SECONDS`",
		},
	}
}

// generate prints a new token. Operands are ignored, as in 0.35, whose guide shows one.
func generate(c *cli.Context) error {
	interval := c.Int("key-otp-interval")
	if interval <= 0 {
		return fmt.Errorf("--key-otp-interval %d is not valid: give a positive number of seconds", interval)
	}
	network := token.Generate(interval)
	text := network.YAML() + "\n"
	if c.Bool("b") {
		if text = network.Base64(); isTerminal(c.App.Writer) {
			text += "\n"
		}
	}
	_, err := fmt.Fprint(c.App.Writer, text)
	return err
}
