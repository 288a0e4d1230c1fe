package node

import (
	"cmp"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/flowlog"
)

// WithFlowLog writes each flow that members open to this node, accepted or denied, to a
// file or to flowlog.Stdout. With "", the default, none is written.
func WithFlowLog(path string) Option { return set(func(c *Config) { c.FlowLog = path }) }

// Flows returns the node's flow log, which may be nil.
func (n *Node) Flows() *flowlog.Log { return n.flows }

func (n *Node) openFlowLog() (err error) {
	if c := n.config; c.FlowLog != "" {
		n.flows, err = flowlog.Open(flowlog.Config{Path: c.FlowLog, Self: n.ID(), Describe: n.describe, Logger: c.Logger})
	}
	return err
}

func (n *Node) describe(id peer.ID) flowlog.Party {
	var record protocol.Node
	if value, found := n.ledger.GetKey(protocol.NodesBucket, id.String()); found {
		_ = value.Unmarshal(&record) // the ID says enough
	}
	if _, isDevice := protocol.GatewayOf(id); isDevice {
		record.Name = n.deviceName(id)
	}
	terms := n.guard.Terms(id)
	return flowlog.Party{ID: id, Name: cmp.Or(terms.HostName, cutName(record.Name), n.NameOf(id)), User: terms.User}
}

func (n *Node) deviceName(id peer.ID) string {
	gateway, _ := protocol.GatewayOf(id)
	for _, r := range n.ledger.Bucket(protocol.MachinesBucket) {
		var machine protocol.Machine
		if r.Owner != gateway || r.Value.Unmarshal(&machine) != nil {
			continue
		} else if device, _ := machine.Device.Of(gateway); device == id {
			return machine.Hostname
		}
	}
	return ""
}
