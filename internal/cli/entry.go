package cli

import (
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services"
)

// entryFlags are the flags of a command about one named entry.
func entryFlags(own ...cli.Flag) []cli.Flag {
	return slices.Concat([]cli.Flag{&cli.StringFlag{Name: "name", Usage: "the `NAME`, in place of the first argument"}}, own, config.NodeFlags())
}

// entryOperands returns an entry's name and the value that the flag called second can also give. A flag wins over an
// argument, and a lone argument stands for whichever of the two has no flag.
func entryOperands(c *cli.Context, second string) (name, value string, err error) {
	name, value = c.String("name"), c.String(second)
	least := 2
	if name != "" {
		least--
	}
	if value != "" {
		least--
	}
	given, err := operands(c, least, 2)
	if err != nil {
		return "", "", err
	}
	if name == "" {
		name = given[0]
	}
	if value == "" {
		value = given[len(given)-1]
	}
	if value == "" {
		return "", "", fmt.Errorf("the %s is empty: use `%s %s`", second, c.Command.HelpName, c.Command.ArgsUsage)
	}
	return name, value, services.CheckName(name)
}
