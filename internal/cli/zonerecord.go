package cli

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

func zoneRecordCommand() *cli.Command {
	write := func(name, usage string, replace bool) *cli.Command {
		return &cli.Command{
			Name: name, ArgsUsage: "ZONE NAME TYPE DATA...", Usage: usage,
			Description: fmt.Sprintf(`NAME and DATA are as in a zone file, with one DATA for each record:

edgevpn zone record %s corp.example www A 10.1.0.7 10.1.0.8
edgevpn zone record %[1]s corp.example @ MX '10 mail' '20 mx.example.net.'`, name),
			Flags: clientFlags(jsonFlag(), &cli.StringFlag{
				Name: "ttl", Usage: "let resolvers keep the set for `TIME`, such as 60, 1h or 2d", DefaultText: fmt.Sprint("its own, or ", zonefile.DefaultTTL),
			}),
			Action: viaDaemon(4, anyNumber, func(c *cli.Context, daemon *client.Client, args []string) (err error) {
				sel := selectRecords(args)
				if sel.TTL, err = readTTL(c); err != nil {
					return err
				}
				records, err := daemon.WriteZoneRecords(c.Context, args[0], sel, replace)
				return showRecords(c, records, err)
			}),
		}
	}
	return &cli.Command{Name: "record", Usage: "list and change a zone's records", Subcommands: []*cli.Command{
		write("add", "add records to those of their name and type", false),
		write("set", "replace the records of a name and type", true),
		{
			Name: "list", Aliases: []string{"ls"}, ArgsUsage: "ZONE [NAME [TYPE]]", Usage: "list records", Flags: clientFlags(jsonFlag()),
			Action: viaDaemon(1, 3, func(c *cli.Context, daemon *client.Client, args []string) error {
				records, err := daemon.ZoneRecords(c.Context, args[0], selectRecords(args))
				return showRecords(c, records, err)
			}),
		}, {
			Name: "delete", Aliases: []string{"remove", "rm"}, ArgsUsage: "ZONE NAME [TYPE [DATA]...]", Flags: clientFlags(),
			Usage: "delete a name's records: all, those of a type, or those given",
			Action: viaDaemon(2, anyNumber, func(c *cli.Context, daemon *client.Client, args []string) error {
				if len(args) > 2 && args[2] == "" { // an unset shell variable must not delete every type
					return fmt.Errorf("the type is empty: use `%s %s`", c.Command.HelpName, c.Command.ArgsUsage)
				}
				return daemon.DeleteZoneRecords(c.Context, args[0], selectRecords(args))
			}),
		},
	}}
}

// selectRecords reads the operands ZONE [NAME [TYPE [DATA]...]].
func selectRecords(args []string) (sel types.Selection) {
	if len(args) > 1 {
		sel.Name = args[1]
	}
	if len(args) > 2 {
		sel.Type, sel.Data = args[2], args[3:]
	}
	return sel
}

func readTTL(c *cli.Context) (*uint32, error) {
	if !c.IsSet("ttl") {
		return nil, nil
	}
	ttl, err := zonefile.ParseTTL(c.String("ttl"))
	if err != nil {
		return nil, fmt.Errorf("--ttl %w", err)
	}
	return &ttl, nil
}

// showRecords prints the records that a call has returned, unless that failed.
func showRecords(c *cli.Context, records []types.ZoneRecord, err error) error {
	if err != nil {
		return err
	}
	return show(c, records, func(t *table, records []types.ZoneRecord) {
		for _, r := range records {
			t.row(r.Name, fmt.Sprint(r.TTL), r.Type, r.Data)
		}
	})
}
