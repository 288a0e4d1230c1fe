package vpn

import (
	"context"
	"errors"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/address"
)

// Register returns node options that run a tunnel, at the address given by
// WithInterfaceAddress. The node's Start then blocks until the node closes.
func Register(opts ...Option) ([]node.Option, error) {
	if _, err := newConfig(opts); err != nil {
		return nil, err
	}
	run := func(ctx context.Context, _ node.Config, n *node.Node, _ *blockchain.Ledger) (err error) {
		v, err := Open(opts...)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, v.Close()) }()
		if err := v.Start(n); err != nil {
			return err
		}
		if !v.config.Address.IsValid() {
			<-ctx.Done()
			return nil
		}
		claim := address.Config{Fixed: v.config.Address}
		if v.config.Interface != nil || v.config.stack != nil {
			claim.LANs = address.NoLANs // the program's own device may be among the host's, with this very address
		}
		held, err := address.Start(n, v, claim)
		if err != nil {
			return err
		}
		<-ctx.Done()
		return held.Close()
	}
	return []node.Option{node.WithNetworkService(run)}, nil
}
