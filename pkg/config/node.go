package config

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
)

// Node is what any node needs, with or without a tunnel.
type Node struct {
	Token    token.Network
	StateDir string
	Log      Log
	Ledger   Ledger
	Network  Network
	Legacy   Legacy
	Trust    Trust
}

// NodeFlags are the flags of every command that may run a node.
func NodeFlags() []cli.Flag {
	return slices.Concat(TokenFlags(), StateFlags(), LogFlags(), LedgerFlags(), NetworkFlags(), TrustFlags())
}

// ReadNode reads NodeFlags.
func ReadNode(c *cli.Context) (n Node, err error) {
	if n.Token, err = ReadToken(c); err != nil {
		return n, err
	}
	if n.StateDir, err = ReadStateDir(c); err != nil {
		return n, err
	}
	if n.Log, err = ReadLog(c); err != nil {
		return n, err
	}
	if n.Trust, err = ReadTrust(c); err != nil {
		return n, err
	}
	if n.Ledger, err = ReadLedger(c); err != nil {
		return n, err
	}
	if n.Legacy, err = ReadLegacy(c); err != nil {
		return n, err
	}
	n.Network, err = ReadNetwork(c)
	return n, err
}

// Options returns the settings as options for node.New.
func (n Node) Options() []node.Option {
	return slices.Concat([]node.Option{node.WithNetwork(n.Token)}, n.Ledger.Options(), n.Legacy.Options(), n.Network.Options(), n.Trust.Options())
}

// NameFlags name the node. Commands whose --name is a service's do not take them.
func NameFlags() []cli.Flag {
	return []cli.Flag{&cli.StringFlag{
		Name: "name", Category: categoryNode, EnvVars: []string{"EDGEVPNNAME"}, DefaultText: "the host name",
		Usage: "the node's `NAME`, which resolves as NAME.edgevpn.internal",
	}}
}

// ReadName reads NameFlags. With no name given it returns nil, which node.New skips.
func ReadName(c *cli.Context) node.Option {
	if name := c.String("name"); name != "" {
		return node.WithName(name)
	}
	return nil
}
