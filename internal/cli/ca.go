package cli

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/services/certs/pki"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func caCommand() *cli.Command {
	return &cli.Command{
		Name: "ca", Usage: "print or install the root of the network's HTTPS certificates, or get certificates for a real domain",
		UsageText: `sudo edgevpn ca install
sudo edgevpn ca --browser > root.crt          # for a phone
sudo edgevpn ca acme add wiki.example.com`,
		Description: "The root holds for one domain, which is this managed network's alone, and for no IP address.",
		Flags:       clientFlags(&cli.BoolFlag{Name: "browser", Usage: "print the form for browsers and phones, which is not safe for curl or others that use OpenSSL"}),
		Action:      viaDaemon(0, 0, printRoot),
		Subcommands: []*cli.Command{{
			Name: "install", Usage: "have this system and your browsers trust the root, in place of an earlier one",
			Flags: clientFlags(), Action: viaDaemon(0, 0, installRoot),
		}, {
			Name: "uninstall", ArgsUsage: "[DOMAIN]", Usage: "undo that; with a DOMAIN it needs no daemon",
			Flags: clientFlags(), Action: withOperands(0, 1, uninstallRoot),
		}, {
			Name: "status", Usage: "show the root's fingerprint, and this node's certificates",
			Flags: clientFlags(jsonFlag()), Action: viaDaemon(0, 0, showCertificates),
		}, {
			Name: "grant", ArgsUsage: "NAME [MEMBER]", Usage: "give a member, or this node, a further name to serve under",
			Description: "It adds the name to grants.names in the policy, where you can also take it away.",
			Flags:       adminFlags(), Action: asAdmin(1, 2, grantName),
		}, {
			Name: "rotate", Usage: "replace the root, which ends every certificate; each host must then install the new one",
			Flags: clientFlags(), Action: viaDaemon(0, 0, rotateRoot),
		}, acmeCommand()},
	}
}

// fetchRoot returns the root in force, which the daemon has from an admin, once it has checked the constraints itself.
func fetchRoot(c *cli.Context, daemon *client.Client) (root platform.RootCertificate, about *types.Root, err error) {
	status, err := daemon.Certificates(c.Context)
	if err == nil && status.Root == nil {
		status, err = daemon.NeedRoot(c.Context)
	}
	if err != nil {
		return root, nil, err
	} else if status.Root == nil {
		return root, nil, errors.New("the root has just been retired: try again")
	}
	der := func(text string) []byte {
		if block, _ := pem.Decode([]byte(text)); block != nil {
			return block.Bytes
		}
		return nil
	}
	checked, err := pki.ParseRoot(status.Domain, der(status.Root.PEM), der(status.Root.StrictPEM))
	if err != nil {
		return root, nil, err
	}
	return platform.RootCertificate{
		Domain: status.Domain, Name: pki.RootName(status.Domain), PEM: pki.PEM(checked.Standard), Strict: pki.PEM(checked.Strict),
	}, status.Root, nil
}

func printRoot(c *cli.Context, daemon *client.Client, _ []string) error {
	root, _, err := fetchRoot(c, daemon)
	if err != nil {
		return err
	} else if !c.Bool("browser") {
		root.PEM = root.Strict
	}
	_, err = io.WriteString(c.App.Writer, root.PEM)
	return err
}

func installRoot(c *cli.Context, daemon *client.Client, _ []string) error {
	root, about, err := fetchRoot(c, daemon)
	if err != nil {
		return err
	}
	file, err := platform.SetSystemRoot(c.Context, root)
	if err != nil {
		return fmt.Errorf("the root was not installed: %w", err)
	}
	out := newTable(c.App.Writer)
	out.row("This system trusts the root for names under " + root.Domain + ", and for nothing else.")
	out.row("fingerprint", about.Fingerprint)
	out.row("system", file)
	stores, err := platform.SetBrowserRoot(c.Context, root)
	if errors.Is(err, platform.ErrNoCertutil) {
		out.row("Browsers keep their own roots, and are unchanged: install certutil (libnss3-tools or nss-tools), and run this again.")
		return out.flush()
	} else if err != nil {
		return errors.Join(out.flush(), fmt.Errorf("not every browser has the root, so import what `edgevpn ca --browser` prints in its settings: %w", err))
	}
	for _, store := range stores {
		out.row("browser", store)
	}
	out.row("Restart a browser that is running.")
	return out.flush()
}

// domainToUninstall returns the one that the user has named, or else the daemon's.
func domainToUninstall(c *cli.Context, args []string) (string, error) {
	installed := platform.InstalledRoots()
	choices := "this system has roots for: " + orDash(strings.Join(installed, ", "))
	if len(args) == 1 {
		domain := strings.ToLower(strings.Trim(args[0], ". "))
		if !slices.Contains(installed, domain) {
			return "", fmt.Errorf("no root is installed for %.64q; %s", args[0], choices)
		}
		return domain, nil
	}
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode, state.RoleClient)
	if err != nil {
		return "", fmt.Errorf("without a daemon, name the domain; %s (%w)", choices, err)
	}
	status, err := found.client.Certificates(c.Context)
	if err == nil && status.Domain == "" {
		err = fmt.Errorf("this network has no root, so name the domain; %s", choices)
	}
	return status.Domain, err
}

func uninstallRoot(c *cli.Context, args []string) error {
	domain, err := domainToUninstall(c, args)
	if err != nil {
		return err
	}
	return removeRoot(c, domain)
}

// domainOf returns that of a service's managed network, or "". It needs no daemon.
func domainOf(service platform.Service) string {
	if slot := serviceSlot(service); slot != nil {
		if network, err := trust.ReadToken(slot.Slot); err == nil {
			return roster.Network{ID: network.ID(), Root: network.Root()}.Domain()
		}
	}
	return ""
}

// removeRootOf removes the root of an uninstalled service's network, unless another service is in that network.
func removeRootOf(c *cli.Context, gone platform.Service) error {
	domain := domainOf(gone)
	if !slices.Contains(platform.InstalledRoots(), domain) {
		return nil
	}
	dirs, _ := filepath.Glob(platform.SystemStateDir + "*") // an error is the same as no match
	for _, dir := range dirs {
		instance, isService := platform.InstanceOf(dir)
		if other, err := platform.OpenService(instance); isService && err == nil && other.IsInstalled(c.Context) && domainOf(other) == domain {
			return nil
		}
	}
	if err := removeRoot(c, domain); err != nil {
		return fmt.Errorf("the service is removed, but not its network's root (%w): cure that, and run this again", err)
	}
	return nil
}

func removeRoot(c *cli.Context, domain string) error {
	none, out := platform.RootCertificate{Domain: domain, Name: pki.RootName(domain)}, newTable(c.App.Writer)
	// The system's file goes last, since it is how a second attempt finds the domain.
	if _, err := platform.SetBrowserRoot(c.Context, none); errors.Is(err, platform.ErrNoCertutil) {
		out.row(fmt.Sprintf("Without certutil, browsers are unchanged: if one has %q, delete that in its settings.", none.Name))
	} else if err != nil {
		return err
	}
	if _, err := platform.SetSystemRoot(c.Context, none); err != nil {
		return err
	}
	out.row("This system trusts no root for " + domain + ".")
	return out.flush()
}

func rotateRoot(c *cli.Context, daemon *client.Client, _ []string) error {
	if _, err := daemon.RotateRoot(c.Context); err != nil {
		return err
	}
	return printValue(c.App.Writer, "The network has a new root. "+reinstallNote)
}

const reinstallNote = "Run `sudo edgevpn ca install` on each host that trusts the old one, and replace it on phones."

// noteRetiredRoot says so if a decision has retired the root, as the end of an admin does.
func (d *adminClient) noteRetiredRoot(s *roster.Statement) {
	inForce := func(r *roster.Roster) bool {
		return slices.ContainsFunc(r.Authorities(), func(a roster.Authority) bool { return !a.Retired })
	}
	if s != nil && s.Revoke != nil && inForce(d.Roster()) && !inForce(d.Roster().With(s)) {
		d.say("note: a former admin has the key of the network's HTTPS root, so an admin's node makes a new root. %s", reinstallNote)
	}
}

func showCertificates(c *cli.Context, daemon *client.Client, _ []string) error {
	status, err := daemon.Certificates(c.Context)
	if err != nil {
		return err
	}
	names, err := memberNames(c.Context, daemon)
	if err != nil {
		return err
	}
	return show(c, status, func(t *table, status types.Certificates) {
		t.row("domain", orDash(status.Domain))
		if root := status.Root; root != nil {
			t.row("root", root.Fingerprint)
			t.row("made", fmt.Sprintf("%s, by the admin %s", localTime(root.Made), names.of(root.Maker)))
			t.row("installed", map[bool]string{true: "yes", false: "no"}[platform.InstalledRoot(status.Domain) == root.StrictPEM])
		}
		for _, name := range status.Names {
			t.row("name", fmt.Sprintf("%s, until %s", name, localTime(status.Expires)))
		}
		if status.Problem != "" {
			t.row("problem", status.Problem)
		}
		for _, n := range status.ACME {
			t.row("acme", describeACMEName(n))
		}
	})
}
