package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

// memberPatience is how long a command's own node looks for a member before it
// acts on what it knows.
const memberPatience = 15 * time.Second

func dnsCommand() *cli.Command {
	return &cli.Command{
		Name: "dns", Usage: "publish and list names; with no subcommand, run a resolver for them",
		UsageText: `sudo edgevpn dns add wiki
sudo edgevpn dns list`,
		Flags: slices.Concat(config.DNSCommandFlags(), config.NodeFlags()), Action: serveDNS,
		Subcommands: []*cli.Command{{
			Name: "add", ArgsUsage: "NAME [ADDRESS | OTHER-NAME | TYPE DATA]...", Flags: config.NodeFlags(), Action: withOperands(1, anyNumber, addName),
			Usage: "publish a name or wildcard, which leads to this node unless you say where",
			UsageText: `edgevpn dns add wiki
edgevpn dns add '*.apps.edgevpn.internal' 10.1.0.7
edgevpn dns add mail A 10.1.0.9 MX '10 mail.edgevpn.internal'`,
		}, {
			Name: "list", Aliases: []string{"ls"}, Usage: "list the live members' host names and published names",
			Flags: append(config.NodeFlags(), jsonFlag()), Action: withOperands(0, 0, listNames),
		}, {
			Name: "remove", Aliases: []string{"rm"}, ArgsUsage: "NAME", Usage: "withdraw a name that this node published",
			Flags: clientFlags(),
			Action: viaDaemon(1, 1, func(c *cli.Context, daemon *client.Client, args []string) error {
				return daemon.WithdrawName(c.Context, args[0])
			}),
		}},
	}
}

func serveDNS(c *cli.Context) error {
	if c.Args().Present() {
		return unknownCommand(c)
	}
	given, err := config.ReadDNS(c)
	if err != nil {
		return err
	} else if given.Off {
		return errors.New("there is nowhere to serve DNS: give --listen an address such as 127.0.0.1:53")
	}
	settings, err := given.Resolver()
	if err != nil {
		return err
	}
	return withDaemon(c, func(ctx context.Context, d *daemon) error {
		directory, err := d.client.Directory(ctx)
		if err != nil {
			return err
		}
		feed := dns.NewFeed(&dns.Directory{Directory: directory})
		resolver, err := dns.Serve(feed, settings, d.log)
		if err != nil {
			return err
		}
		follow := func(next types.Directory) { feed.Set(&dns.Directory{Directory: next}) }
		return errors.Join(d.client.FollowDirectory(ctx, follow), resolver.Close())
	})
}

// withDirectory runs work with a node that has had time to hear from a member.
func withDirectory(c *cli.Context, work func(context.Context, *daemon, *dns.Directory) error) error {
	return withDaemon(c, func(ctx context.Context, d *daemon) error {
		if d.own != nil {
			select {
			case <-node.PartsOf(d.own.Node()).Ledger.Synced():
				d.own.Names().Refresh()
			case <-time.After(memberPatience):
				d.log.Warn("no other member has answered, so their names are not known yet")
			case <-ctx.Done():
				return nil
			}
		}
		directory, err := d.client.Directory(ctx)
		if err != nil {
			return err
		}
		return work(ctx, d, &dns.Directory{Directory: directory})
	})
}

func addName(c *cli.Context, args []string) error {
	name, err := dns.ParseName(args[0])
	if err != nil {
		return err
	}
	records, err := readRecords(args[1:])
	if err != nil {
		return err
	}
	return withDirectory(c, func(ctx context.Context, d *daemon, directory *dns.Directory) error {
		if len(records) == 0 {
			status, err := d.client.Status(ctx)
			if err != nil {
				return err
			}
			if status.Self.DNSName == "" {
				return fmt.Errorf("this node has no address for the name to lead to: give one, as in `edgevpn dns add '%s' 10.1.0.7`", name)
			}
			records["CNAME"] = status.Self.DNSName + "."
		}
		if err := d.client.PublishName(ctx, name, records); err != nil {
			return err
		}
		t := newTable(c.App.Writer)
		t.row("published " + name)
		if !directory.Resolves(name) {
			_, domain, _ := strings.Cut(name, ".")
			t.row(fmt.Sprintf("It is outside %s, so it resolves only on members that run with --dns-allow %s.", protocol.Domain, domain))
		}
		if d.own == nil {
			return t.flush()
		}
		t.row("No daemon is running, so the name lasts until this command is stopped.")
		if err := t.flush(); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	})
}

// readRecords reads the operands that say what a name stands for.
func readRecords(args []string) (dns.Records, error) {
	records := dns.Records{}
	for ; len(args) > 0; args = args[1:] {
		kind, data := "CNAME", args[0]
		switch address, err := netip.ParseAddr(data); {
		case err == nil && address.Is4():
			kind = "A"
		case err == nil:
			kind = "AAAA"
		case dns.IsType(data) && len(args) > 1:
			kind, data, args = strings.ToUpper(data), args[1], args[1:]
		case len(data) > 1 && dns.IsType(data) && data == strings.ToUpper(data):
			return nil, fmt.Errorf("the type %s needs data after it", data)
		}
		if kind == "CNAME" {
			target, err := dns.ParseName(data)
			// A mistyped address would pass for a name.
			if err != nil || target[0] == '*' || strings.Trim(data, "0123456789.") == "" {
				return nil, fmt.Errorf("%q is neither an address nor a name: see `edgevpn dns add --help`", clip(data, 80))
			}
			data = target + "."
		}
		records[kind] += data + "\n"
	}
	return records, nil
}

func listNames(c *cli.Context, _ []string) error {
	return withDirectory(c, func(_ context.Context, _ *daemon, directory *dns.Directory) error {
		return show(c, directory, describeDirectory)
	})
}

func describeDirectory(t *table, d *dns.Directory) {
	t.row("NAME", "OWNER", "TYPE", "DATA")
	for _, h := range d.Hosts {
		t.row(h.Name+"."+protocol.Domain, h.Name, "host", join(h.Addresses))
	}
	for _, n := range d.Names {
		owner := d.HostName(peer.ID(n.Owner))
		if owner == "" {
			owner = n.Owner.String()
		}
		for _, kind := range slices.Sorted(maps.Keys(n.Records)) {
			for data := range strings.SplitSeq(n.Records[kind], "\n") {
				t.row(n.Name, owner, kind, data)
			}
		}
	}
}
