package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/zones"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

func zoneCommand() *cli.Command {
	return &cli.Command{
		Name: "zone", Usage: "host DNS zones that several members write and all can serve",
		UsageText: `sudo edgevpn zone create corp.example
sudo edgevpn zone record add corp.example www A 10.1.0.7
sudo edgevpn zone export corp.example > corp.example.zone`,
		Subcommands: []*cli.Command{{
			Name: "create", ArgsUsage: "ZONE", Usage: "create a zone that this node owns", Action: viaDaemon(1, 1, createZone),
			Flags: clientFlags(jsonFlag(),
				&cli.StringSliceFlag{Name: "writer", Usage: "let `MEMBER` change its records"},
				&cli.StringSliceFlag{Name: "server", Usage: "let `MEMBER` hold its TSIG and DNSSEC keys"},
				&cli.StringSliceFlag{Name: "ns", Usage: "publish `NAME` as a name server", DefaultText: "this node"}),
		}, {
			Name: "list", Aliases: []string{"ls"}, Usage: "list the network's zones", Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, 0, listZones),
		}, {
			Name: "show", ArgsUsage: "ZONE", Usage: "show a zone's members, keys and conflicts", Flags: clientFlags(jsonFlag()),
			Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
				info, err := daemon.Zone(c.Context, args[0])
				return showZone(c, daemon, info, err)
			}),
		}, {
			Name: "delete", Aliases: []string{"remove", "rm"}, ArgsUsage: "ZONE", Usage: "delete a zone with its records and keys, on every member", Flags: adminFlags(),
			Action: viaDaemon(1, 1, deleteZone),
		}, {
			Name: "import", ArgsUsage: "ZONE FILE", Usage: "write the records of a zone file (- for standard input), and create the zone if need be",
			Flags:  clientFlags(jsonFlag(), &cli.BoolFlag{Name: "replace", Usage: "delete the records that the file does not have"}),
			Action: viaDaemon(2, 2, importZone),
		}, {
			Name: "export", ArgsUsage: "ZONE", Usage: "print a zone file", Flags: clientFlags(),
			Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
				file, err := daemon.ExportZone(c.Context, args[0])
				if err == nil {
					_, err = c.App.Writer.Write(file)
				}
				return err
			}),
		},
			zoneRecordCommand(),
			zoneRoleCommand(zones.Writer, "choose who may change a zone's records"),
			zoneRoleCommand(zones.Server, "choose who holds a zone's TSIG and DNSSEC keys"),
			zoneKeyCommand(),
			zoneHandoverCommand(),
			zoneAcceptCommand(),
			zoneRolloverCommand(),
			{
				Name: "sign", ArgsUsage: "ZONE", Usage: "sign a zone with DNSSEC, and print the DS record for its parent",
				Flags: clientFlags(jsonFlag()), Action: viaDaemon(1, 1, signZone),
			}, {
				Name: "unsign", ArgsUsage: "ZONE", Usage: "destroy a zone's signing key; first have its parent drop the DS record", Flags: clientFlags(),
				Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
					_, err := daemon.SetZoneSigned(c.Context, args[0], false)
					return err
				}),
			}},
	}
}

func zoneRoleCommand(role types.ZoneRole, usage string) *cli.Command {
	set := func(holds bool) cli.ActionFunc {
		return viaDaemon(2, 2, func(c *cli.Context, daemon *client.Client, args []string) error {
			info, err := daemon.SetZoneRole(c.Context, args[0], role, args[1], holds)
			return showZone(c, daemon, info, err)
		})
	}
	return &cli.Command{Name: string(role), Usage: usage, Subcommands: []*cli.Command{
		{Name: "add", ArgsUsage: "ZONE MEMBER", Usage: "add a " + string(role), Flags: clientFlags(jsonFlag()), Action: set(true)},
		{Name: "remove", Aliases: []string{"delete", "rm"}, ArgsUsage: "ZONE MEMBER", Usage: "remove a " + string(role), Flags: clientFlags(jsonFlag()), Action: set(false)},
	}}
}

func createZone(c *cli.Context, daemon *client.Client, args []string) error {
	info, err := daemon.CreateZone(c.Context, types.NewZone{
		Name: args[0], Writers: c.StringSlice("writer"), Servers: c.StringSlice("server"), NameServers: c.StringSlice("ns"),
	})
	if err != nil {
		return err
	}
	return show(c, info, func(t *table, info types.Zone) { describeCreated(t, info.Name) })
}

func describeCreated(t *table, zone string) {
	t.row("created " + zone)
	t.row(fmt.Sprintf("Other members resolve it if they run with --dns-allow %s, and serve it with --zone-listen.", zone))
}

func listZones(c *cli.Context, daemon *client.Client, _ []string) error {
	list, err := daemon.Zones(c.Context)
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, list, func(t *table, list []types.Zone) {
		t.row("ZONE", "OWNER", "SERIAL", "RECORDS", "STATE")
		for _, z := range list {
			var state []string
			if z.DS != "" {
				state = append(state, "signed")
			}
			if z.Frozen {
				state = append(state, "frozen")
			}
			if z.Rollover != nil {
				state = append(state, "changing keys")
			}
			if z.Inside != "" {
				state = append(state, "hidden by "+z.Inside)
			}
			if len(z.Conflicts) > 0 {
				state = append(state, fmt.Sprint("conflicts: ", len(z.Conflicts)))
			}
			t.row(z.Name, names.of(z.Owner), fmt.Sprint(z.Serial), strconv.Itoa(z.Records), orDash(strings.Join(state, ", ")))
		}
	})
}

// showZone prints the zone that a call has returned, unless that failed.
func showZone(c *cli.Context, daemon *client.Client, info types.Zone, err error) error {
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, info, func(t *table, z types.Zone) {
		members := func(role string, ids ...types.PeerID) {
			for _, id := range ids {
				t.row(role, names.withID(id))
			}
		}
		t.row("zone", z.Name)
		t.row("serial", fmt.Sprint(z.Serial))
		t.row("records", strconv.Itoa(z.Records))
		members("owner", z.Owner)
		members("writer", z.Writers...)
		members("server", z.Servers...)
		for _, key := range z.Keys {
			t.row("key", describeZoneKey(key))
		}
		if z.DS != "" {
			t.row("signed", z.DS)
		}
		describeSuccession(t, z, names.withID(z.OfferedTo))
		if z.Inside != "" {
			t.row("hidden by", z.Inside)
		}
		for _, conflict := range z.Conflicts {
			var lost []string
			for _, r := range conflict.Lost {
				lost = append(lost, r.Data)
			}
			t.row("conflict", fmt.Sprintf("%s %s: the write of %s counts, and not that of %s: %s",
				conflict.Name, conflict.Type, names.of(conflict.Winner), names.of(conflict.Loser), cmp.Or(strings.Join(lost, ", "), "a deletion")))
		}
		if left := z.LeftBehind; left != nil {
			for _, set := range left.Sets {
				t.row("not kept", fmt.Sprintf("%s %s: %s", set.Name, set.Type, set.Reason))
			}
			t.row("not kept", fmt.Sprintf("%d record sets in all. Adding the writer again brings them back.", left.Count))
		}
	})
}

// readInput reads a file, or standard input for "-", of at most limit bytes.
func readInput(path string, limit int) ([]byte, error) {
	in := os.Stdin
	if path != "-" {
		var err error
		if in, err = os.Open(path); err != nil {
			return nil, err
		}
		defer in.Close()
	}
	content, err := io.ReadAll(io.LimitReader(in, int64(limit)+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", in.Name(), limit)
	}
	return content, err
}

func importZone(c *cli.Context, daemon *client.Client, args []string) error {
	name, err := zones.ParseName(args[0])
	if err != nil {
		return err
	}
	file, err := readInput(args[1], zonefile.MaxSize)
	if err != nil {
		return err
	}
	done, err := daemon.ImportZone(c.Context, name, file, c.Bool("replace"))
	if err != nil {
		return fmt.Errorf("cannot import %s: %w", args[1], err)
	}
	return show(c, done, func(t *table, done types.Imported) {
		if done.Created {
			describeCreated(t, name)
		}
		t.row(fmt.Sprintf("imported %d records; record sets changed: %d; serial %d", done.Records, done.Changed, done.Serial))
		for _, note := range done.Notes {
			t.row(note)
		}
	})
}

func signZone(c *cli.Context, daemon *client.Client, args []string) error {
	info, err := daemon.SetZoneSigned(c.Context, args[0], true)
	if err != nil {
		return err
	}
	return show(c, info, func(t *table, info types.Zone) { t.row(info.DS) })
}
