package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/devices"
)

func deviceCommand() *cli.Command {
	return &cli.Command{
		Name: "device", Aliases: []string{"devices"}, Usage: "put phones and other WireGuard clients on the network, with this node as their gateway",
		UsageText: `sudo edgevpn device add phone                 # scan the code with the WireGuard app
(umask 077; sudo edgevpn device add tv > tv.conf)
sudo edgevpn device list`,
		Subcommands: []*cli.Command{{
			Name: "add", ArgsUsage: "NAME", Usage: "print a new device's configuration, and on a terminal its QR code",
			Description: "The private key is printed once, and stored nowhere. The gateway can read the device's traffic.",
			Flags: clientFlags(
				&cli.StringFlag{Name: "endpoint", DefaultText: "this node's public address", Usage: "have the device call this node at `HOST[:PORT]`"},
				&cli.BoolFlag{Name: "exit", Usage: "send all its traffic through the exit that this node is or uses, or else the only one"},
				&cli.StringFlag{Name: "exit-node", Usage: "send all its traffic through the exit `MEMBER`"},
				&cli.StringFlag{Name: "public-key", Usage: "take the `KEY` that the device has made, and print no private one"},
				&cli.StringFlag{Name: "qr", TakesFile: true, Usage: "also write the QR code to `FILE`, as a PNG image"}),
			Action: viaDaemon(1, 2, addDevice),
		}, {
			Name: "list", Aliases: []string{"ls"}, Usage: "list the network's devices",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, 0, listDevices),
		}, {
			Name: "remove", Aliases: []string{"rm"}, ArgsUsage: "NAME", Usage: "take one of this node's devices off the network",
			Flags: clientFlags(),
			Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
				return daemon.RemoveDevice(c.Context, args[0])
			}),
		}},
	}
}

// deviceKeys returns the key that the flags give, or else a new pair.
func deviceKeys(c *cli.Context) (private *types.WireGuardKey, public types.WireGuardKey, err error) {
	if !c.IsSet("public-key") {
		key := devices.NewKey()
		return &key, devices.PublicKey(key), nil
	}
	if c.IsSet("qr") {
		return nil, public, errors.New("an app takes no QR code without a private key: give --qr or --public-key, not both")
	}
	if err := public.UnmarshalText([]byte(c.String("public-key"))); err != nil {
		return nil, public, fmt.Errorf("--public-key: %w", err)
	}
	return nil, public, nil
}

func addDevice(c *cli.Context, daemon *client.Client, args []string) error {
	private, public, err := deviceKeys(c)
	if err != nil {
		return err
	}
	exit := c.String("exit-node")
	if len(args) > 1 && (!c.Bool("exit") || exit != "") {
		return fmt.Errorf("a device's name is one word: remove %.64q, or join the two with a hyphen", args[1])
	} else if len(args) > 1 { // as in --exit NAME
		exit = args[1]
	}
	config, err := daemon.AddDevice(c.Context, types.NewDevice{
		Name: args[0], PublicKey: public, Endpoint: c.String("endpoint"), Exit: c.Bool("exit"), ExitNode: exit,
	})
	if err != nil {
		return err
	}
	file, notes := devices.ConfigFile(config, private), newTable(c.App.ErrWriter)
	if c.IsSet("qr") {
		err = writeQRImage(c.String("qr"), file)
	}
	if err == nil {
		_, err = io.WriteString(c.App.Writer, file)
	}
	if err != nil { // its key is lost with this process
		if failure := daemon.RemoveDevice(c.Context, config.Name); failure != nil {
			return errors.Join(err, failure)
		}
		return fmt.Errorf("the device was not added: %w", err)
	}
	if private != nil && isTerminal(c.App.Writer) {
		if err := printQR(c.App.Writer, file); err != nil {
			notes.row(err.Error())
		}
	}
	notes.row(fmt.Sprintf("%s.%s is %s. This node is its gateway, and can read its traffic.", config.Name, protocol.Domain, config.Addresses[0]))
	if private != nil {
		notes.row("Its private key is stored nowhere, and cannot be shown again.")
	}
	for _, note := range config.Notes {
		notes.row(note)
	}
	return notes.flush()
}

func listDevices(c *cli.Context, daemon *client.Client, _ []string) error {
	all, err := daemon.Devices(c.Context)
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, all, func(t *table, all []types.Device) {
		t.row("NAME", "ADDRESS", "GATEWAY", "TAGS", "EXIT", "STATE")
		for _, d := range all {
			t.row(distinct(d.Name, d.DNSName), d.Addresses[0].String(), names.of(d.Gateway), orDash(strings.Join(d.Tags, ",")), names.of(d.Exit), deviceState(d))
		}
	})
}

func deviceState(d types.Device) string {
	switch {
	case d.PublicKey == types.WireGuardKey{}: // another member's
		return map[bool]string{true: "gateway live", false: "gateway offline"}[d.Live]
	case d.Live && d.Problem == "":
		return "connected from " + d.Endpoint.Addr().String()
	}
	return cmp.Or(d.Problem, "not connected")
}
