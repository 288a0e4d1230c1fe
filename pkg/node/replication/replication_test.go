package replication_test

import (
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

func TestTheLastWritesBeforeCloseReachANeighbour(t *testing.T) {
	network := nodetest.NewNetwork(t)
	stays := network.Start("stays")
	for i := range 5 {
		brief, key := network.Start("brief"), fmt.Sprint(i)
		if err := nodetest.Ledger(brief).Apply(blockchain.Change{Bucket: "notes", Key: key, Value: `1`}); err != nil {
			t.Fatal(err)
		}
		network.Stop(brief)
		if _, found := nodetest.Ledger(stays).GetKey("notes", key); !found {
			t.Fatalf("write %d was lost", i)
		}
	}
}
