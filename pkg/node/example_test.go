package node_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/crypto"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
)

// Two nodes in one process share a ledger. Across hosts, leave out the listen
// address and add node.WithMDNS or node.WithDHT.
func ExampleNew() {
	network := token.Generate(token.DefaultInterval)
	start := func(options ...node.Option) *node.Node {
		n, err := node.New(append(options,
			node.WithNetwork(network),
			node.WithOwnership(blockchain.Enforce),
			node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1"))...)
		if err != nil {
			log.Fatal(err)
		}
		if err := n.Start(context.Background()); err != nil {
			log.Fatal(err)
		}
		return n
	}
	first := start(node.WithName("first"))
	defer first.Close()
	second := start(node.WithName("second"), node.WithBootstrapPeers(ma.StringCast(first.ListenAddrs()[0])))
	defer second.Close()

	writer, _ := first.Ledger()
	reader, _ := second.Ledger()
	notes, stop := reader.Subscribe("notes")
	defer stop()
	if err := writer.Put("notes", "greeting", `"hello"`); err != nil {
		fmt.Println(err)
		return
	}
	note := <-notes
	fmt.Println(note.Key, note.Value, note.Owner == first.ID())
	// Output: greeting "hello" true
}

// A node that is given the same key has the same ID, and so owns the same
// entries, each time it runs.
func ExampleWithPrivKey() {
	seed := make([]byte, ed25519.SeedSize) // in a real program: random, and stored
	key, _ := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	stored, _ := crypto.MarshalPrivateKey(key)

	n, err := node.New(
		node.WithNetwork(token.Generate(token.DefaultInterval)),
		node.WithOwnership(blockchain.Enforce),
		node.WithPrivKey(stored),
		node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1"))
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()
	fmt.Println(n.ID())
	// Output: 12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN
}
