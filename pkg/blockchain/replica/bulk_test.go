package replica_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/sim"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestOnlyManyUncontestedWritesGoWithoutStamps(t *testing.T) {
	w := sim.NewWorld(1)
	var self string
	n := w.Add(replica.Config{Mode: merge.Enforce, Lease: lease, Policies: policy.Registry{
		"own": {Owned: true, Strict: true, Uncontested: true, OwnerOf: func(string, entry.Data) string { return self }},
	}})
	n.Start()
	self = n.ID.String()
	for _, test := range []struct {
		bucket  string
		count   int
		stamped bool
	}{{"own", 255, true}, {"own", 256, false}, {"notes", 256, true}} {
		var writes []replica.Write
		for i := range test.count {
			writes = append(writes, replica.Write{Name: entry.Name{Bucket: test.bucket, Key: fmt.Sprint(test.count, i)}, Value: `1`})
		}
		check(t, n.Write(writes...))
		if r := n.Core.KeyState(writes[0].Name).Holder(); (r.Stamp != nil) != test.stamped || r.Standing != merge.Established {
			t.Errorf("of %d writes to %q, the first is %+v", test.count, test.bucket, r)
		}
	}
}

func TestAJoinerDoesNotSendTheLedgerBack(t *testing.T) {
	const entries = 5 * 2048
	w := start(1, nil)
	first := w.Nodes[0]
	var writes []replica.Write
	for i := range entries {
		writes = append(writes, replica.Write{Name: note(i), Value: `1`})
	}
	check(t, first.Write(writes...))
	returned := 0
	w.Tap = func(_, to *sim.Node, messages []protocol.Sync) {
		for _, m := range messages {
			if m.Answer != nil && to == first {
				returned += len(m.Answer.Offers)
			}
		}
	}
	joiner := w.Add(first.Config)
	joiner.Start()
	joiner.Connect(first)
	w.Run(lease)
	if wantHeld(t, w, note(entries-1), true); returned > 2048 {
		t.Errorf("%d entries came back", returned)
	}
}

func TestRepairWaitsForALullInPushesButNotForEver(t *testing.T) {
	w := start(2, nil)
	writer := w.Nodes[0]
	rounds := 0
	w.Tap = func(_, to *sim.Node, messages []protocol.Sync) {
		for _, m := range messages {
			if m.Ask != nil && m.Ask.Vector && to == writer {
				rounds++
			}
		}
	}
	for i := range int(time.Minute / w.Latency) {
		check(t, put(writer, note(i)))
		writer.Send(w.Nodes[1], protocol.Sync{Root: &protocol.Root{Hash: protocol.Hash{1}, Time: w.Wall().Unix()}})
		w.Run(w.Latency)
	}
	if rounds < 2 || rounds > 7 {
		t.Errorf("a minute of pushes had %d rounds", rounds)
	}
}
