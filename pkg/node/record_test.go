package node

import (
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOnlyAReachableNodesChangeOfRelaysWaitsLonger(t *testing.T) {
	const here, there, first, second = "/ip4/192.0.2.1/tcp/1", "/ip4/192.0.2.2/tcp/1", "/p2p/a/p2p-circuit", "/p2p/b/p2p-circuit"
	record := func(reachable bool, addrs ...string) *protocol.Node {
		return &protocol.Node{Addrs: addrs, Relay: reachable}
	}
	for name, test := range map[string]struct {
		before, after *protocol.Node
		want          time.Duration
	}{
		"a second relay":  {record(true, here, first), record(true, here, first, second), time.Minute},
		"a first relay":   {record(true, here), record(true, here, first), widestSpacing},
		"a move":          {record(true, here, first), record(true, there, second), widestSpacing},
		"behind a NAT":    {record(false, here, first), record(false, here, second), widestSpacing},
		"after a failure": {nil, record(true, here, first), widestSpacing},
	} {
		if got := spacing(100, test.before, test.after); got != test.want {
			t.Errorf("%s waits %s", name, got)
		}
	}
}
