// Package config turns flags, the environment and the file of variables into an
// edgevpn.Config. Each file is one group of settings: its flags, and the function
// that parses them. Their defaults and their validation are that Config's.
package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/text"
)

const categoryNode = "Node"

// defaults are what the flags start from.
func defaults() edgevpn.Config { return edgevpn.Config{}.WithDefaults() }

// invalid is the error for a flag's value. fix completes "give ...".
func invalid(flag, value, fix string) error {
	return fmt.Errorf("--%s %q is not valid: give %s%s", flag, value, fix, text.Hint(value))
}

// trimmed returns a flag's value without the spaces around it.
func trimmed(c *cli.Context, flag string) string { return strings.TrimSpace(c.String(flag)) }

// NodeFlags are the flags of every command that may run a node.
func NodeFlags() []cli.Flag {
	return slices.Concat(TokenFlags(), StateFlags(), logFlags(), ledgerFlags(), networkFlags(), accessFlags(), compatFlags())
}

// RelayFlags are the flags of a lasting node with no address.
func RelayFlags() []cli.Flag {
	return slices.Concat(NodeFlags(), nameFlags(), egressFlags(), zoneFlags(), APIFlags(defaults().API.Listen))
}

// VPNFlags are the flags of the VPN.
func VPNFlags() []cli.Flag {
	return slices.Concat(NodeFlags(), nameFlags(), tunnelFlags(), addressFlags(), resolverFlags(), zoneFlags(), egressFlags(),
		routesFlags(), userspaceFlags(), APIFlags(defaults().API.Listen))
}

// ReadNode reads NodeFlags, as the settings of a command's own node.
func ReadNode(c *cli.Context) (edgevpn.Config, error) {
	return read(c, edgevpn.Config{Mode: edgevpn.Client, API: edgevpn.API{Debug: c.Bool("debug")}})
}

// ReadRelay reads RelayFlags.
func ReadRelay(c *cli.Context) (edgevpn.Config, error) {
	return read(c, edgevpn.Config{Mode: edgevpn.Relay, Name: c.String("name")}, readEgress, readZones, readAPI)
}

// ReadVPN reads VPNFlags.
func ReadVPN(c *cli.Context) (edgevpn.Config, error) {
	return read(c, edgevpn.Config{Name: c.String("name")},
		readTunnel, readAddress, readResolver, readZones, readEgress, readRoutes, readUserspace, readAPI)
}

// reader parses one group of flags.
type reader func(*cli.Context, *edgevpn.Config) error

// read fills in s from the command's own groups and from NodeFlags, and validates it.
func read(c *cli.Context, s edgevpn.Config, own ...reader) (_ edgevpn.Config, err error) {
	for _, group := range append(own, readLog, readAccess, readLedger, readLegacy, readNetwork) {
		if err := group(c, &s); err != nil {
			return s, err
		}
	}
	if s.Token, err = ReadToken(c); err != nil {
		return s, err
	}
	if s.StateDir = c.String("state-dir"); c.String("instance") != "" {
		if s.StateDir, err = ReadStateDir(c); err != nil {
			return s, err
		}
	}
	return s, s.Validate()
}

// nameFlags name the node. Commands whose --name is a service's do not take them.
func nameFlags() []cli.Flag {
	return under(categoryNode,
		optionalFlag("name", "EDGEVPNNAME", "the host name", "the node's `NAME`, which resolves as NAME.edgevpn.internal"),
	)
}

// words returns the items of a list, whether commas or spaces part them, or nil.
func words(c *cli.Context, flag string) []string {
	return slices.Collect(strings.FieldsSeq(strings.Join(c.StringSlice(flag), " ")))
}

// readList parses the words of a list. fix completes "give ...".
func readList[T any](c *cli.Context, flag, fix string, parse func(string) (T, error)) ([]T, error) {
	return parseList(flag, words(c, flag), fix, parse)
}

func parseList[T any](flag string, texts []string, fix string, parse func(string) (T, error)) (list []T, err error) {
	for _, text := range texts {
		item, err := parse(text)
		if err != nil {
			return nil, invalid(flag, text, fix)
		}
		list = append(list, item)
	}
	return list, nil
}

// parseRange reads a prefix, or an address that stands for itself alone.
func parseRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	if prefix.Addr().Is4In6() {
		err = errors.New("an IPv4 range in the form of IPv6")
	}
	return prefix.Masked(), err
}
