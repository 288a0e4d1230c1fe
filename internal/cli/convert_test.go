package cli

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

func TestAConversionKeepsTheDevicesOfAGateway(t *testing.T) {
	n, gateway := &openNode{self: recovery.New().ID()}, recovery.New().ID()
	add := func(owner peer.ID, bucket string, value types.Data) {
		n.entries = append(n.entries, types.Entry{Record: types.Record{Bucket: bucket, Owner: types.PeerID(owner), Value: value}, Live: true})
	}
	add(n.self, protocol.MachinesBucket, `{"Hostname":"desk"}`)
	add(gateway, protocol.NodesBucket, `{}`)
	add(gateway, protocol.MachinesBucket, `{"Hostname":"phone","Device":"d"}`)
	h, err := n.holdings(nil)
	if err != nil {
		t.Fatal(err)
	}
	c, err := trust.Convert(n.network, n.self, h, recovery.New())
	if err != nil {
		t.Fatal(err)
	}
	first := roster.New(roster.Network{ID: n.network, Root: c.Root}, roster.Memory{}, c.Statements...).Policy()
	if first == nil {
		t.Fatal("nothing is granted")
	}
	if p, err := first.Parsed(); err != nil || !p.Grants.MayBeGateway(policy.Member{ID: gateway}) || p.Grants.MayBeGateway(policy.Member{ID: n.self}) {
		t.Errorf("the first policy is %q (%v)", first.Policy.Text, err)
	}
}
