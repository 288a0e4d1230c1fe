package vpn

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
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
		return v.holdAddress(ctx, v.config.Address)
	}
	return []node.Option{node.WithNetworkService(run)}, nil
}

// holdAddress claims an address until ctx ends, and uses it unless another
// member has it.
func (v *VPN) holdAddress(ctx context.Context, address netip.Prefix) error {
	key := address.Addr().String()
	value, err := blockchain.Marshal(protocol.Machine{
		PeerID: v.node.ID().String(), Hostname: v.node.Name(), OS: runtime.GOOS, Arch: runtime.GOARCH,
		Address: key, Subnet: address.Masked().String(),
	})
	if err != nil {
		return err
	}
	claim, err := v.ledger.Hold(protocol.MachinesBucket, key, value)
	if err != nil {
		return fmt.Errorf("claim %s: %w", key, err)
	}
	defer claim.Stop()
	for {
		changed, use := claim.Changed(), address
		if claim.State() == blockchain.ClaimRefused {
			use = netip.Prefix{}
			v.log.Warn("another member has this address; waiting for it", zap.String("address", key), zap.Stringer("holder", claim.Holder()))
		}
		if err := v.SetAddress(use); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}
