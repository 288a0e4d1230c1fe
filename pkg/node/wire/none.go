package wire

import (
	"context"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/health"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// None returns the wire of a node without a plug-in, which carries nobody.
func None() Wire { return none{} }

type none struct{}

func (none) Name() string                         { return "" }
func (none) Carries(peer.ID) bool                 { return false }
func (none) Peers() []types.LegacyPeer            { return nil }
func (none) Rollout() *types.Rollout              { return nil }
func (none) Warnings() []health.Warning           { return nil }
func (none) Counters() map[string]uint64          { return nil }
func (none) MTU() int                             { return 0 }
func (none) Send(peer.ID, []byte) bool            { return false }
func (none) Receive(func(peer.ID, []byte)) func() { return func() {} }
func (none) Serve(Offers) func()                  { return func() {} }
func (none) Close()                               {}

func (none) Open(context.Context, peer.ID, string, string) (network.Stream, error) {
	return nil, &protocol.Refusal{Code: protocol.RefusedUnreachable, Reason: "no wire leads to the owner"}
}
