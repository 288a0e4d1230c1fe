package config

import (
	"slices"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// Config is a node and its tunnel as one value, for programs that fill in a
// struct. Only a token is needed: what is left zero keeps the library's default.
type Config struct {
	// NetworkToken is the token, and NetworkConfig the path of its YAML form, which wins.
	NetworkToken, NetworkConfig string
	Privkey                     []byte // as node.WithPrivKey takes it

	Address      string // such as 10.1.0.1/24
	Router       string
	Interface    string
	InterfaceMTU int

	Ledger  Ledger
	Network Network // here zero turns off discovery and relaying
}

// ToOpts returns the options for node.New and vpn.Register. log may be nil.
func (c Config) ToOpts(log node.StandardLogger) ([]node.Option, []vpn.Option, error) {
	if c.NetworkToken == "" && c.NetworkConfig == "" {
		return nil, nil, ErrNoToken
	}
	nodeOptions := slices.Concat([]node.Option{
		node.FromBase64(false, false, c.NetworkToken, nil, nil), node.FromYaml(false, false, c.NetworkConfig, nil, nil),
		node.WithPrivKey(c.Privkey),
	}, c.Ledger.Options(), c.Network.Options())
	if log != nil {
		nodeOptions = append(nodeOptions, node.Logger(log))
	}
	tunnel := []vpn.Option{vpn.WithRouterAddress(c.Router)}
	if c.Address != "" {
		tunnel = append(tunnel, vpn.WithInterfaceAddress(c.Address))
	}
	if c.Interface != "" {
		tunnel = append(tunnel, vpn.WithInterfaceName(c.Interface))
	}
	if c.InterfaceMTU != 0 {
		tunnel = append(tunnel, vpn.WithInterfaceMTU(c.InterfaceMTU))
	}
	return nodeOptions, tunnel, nil
}
