package blockchain_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func newKey() crypto.PrivKey {
	key, _, err := crypto.GenerateEd25519Key(nil)
	return must(key, err)
}

// A node keeps its ledger in step with the network's. Its key says what it
// owns, so a program that wants to keep its entries keeps its key.
func Example() {
	n := must(node.New(
		node.WithNetwork(token.Generate(token.DefaultInterval)),
		node.WithOwnership(blockchain.Enforce),
		node.WithPrivKey(must(crypto.MarshalPrivateKey(newKey()))),
		node.ListenAddresses("/ip4/127.0.0.1/tcp/0"),
	))
	defer n.Close()
	if err := n.Start(context.Background()); err != nil {
		fmt.Println(err)
		return
	}
	ledger := must(n.Ledger())

	ledger.Add("settings", map[string]any{"replicas": 3})
	fmt.Println(ledger.GetKey("settings", "replicas"))

	fmt.Println(ledger.Delete("settings", "replicas"))
	_, found := ledger.GetKey("settings", "replicas")
	fmt.Println(found)
	// Output:
	// 3 true
	// <nil>
	// false
}

// One row gives an application an owned bucket. With a node, pass it to node.WithPolicy.
func ExampleBucketPolicy() {
	ledger := must(blockchain.Open(blockchain.Config{
		Key: newKey(), Mode: blockchain.Enforce,
		Policies: blockchain.Registry{
			"workers": {Owned: true, OwnerOf: policy.OwnerIsKey, Expiry: blockchain.Liveness, Reclaimable: true},
		},
	}))
	defer ledger.Close()

	err := ledger.Put("workers", "another peer's ID", `{"cores":8}`)
	fmt.Println(errors.Is(err, merge.WrongOwner))
	// Output: true
}

func ExampleLedger_Hold() {
	ledger := must(blockchain.Open(blockchain.Config{
		Key: newKey(), Mode: blockchain.Enforce,
		Policies: blockchain.Registry{"locks": {Owned: true, Expiry: blockchain.Liveness, Reclaimable: true}},
	}))
	defer ledger.Close()

	// The claim is provisional until a peer has seen it, and no earlier one has turned up.
	claim := must(ledger.Hold("locks", "backup", `"nightly"`))
	fmt.Println(claim.State())

	if err := claim.Release(); err == nil {
		<-claim.Changed()
		fmt.Println(claim.State())
	}
	// Output:
	// provisional
	// released
}

func ExampleLedger_Subscribe() {
	ledger := must(blockchain.Open(blockchain.Config{Key: newKey()}))
	defer ledger.Close()
	changes, stop := ledger.Subscribe("settings")
	defer stop()

	ledger.Add("settings", map[string]any{"colour": "green"})
	change := <-changes
	fmt.Println(change.Key, change.Value)
	// Output: colour "green"
}
