// Command embedded runs a tunnel through the library, at 10.1.0.1, until it is stopped.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tunnel, err := vpn.Register(vpn.WithInterfaceAddress("10.1.0.1/24"))
	if err != nil {
		log.Fatal(err)
	}
	n, err := node.New(append(tunnel,
		node.FromBase64(true, false, os.Getenv("EDGEVPNTOKEN"), nil, nil), node.WithOwnership(blockchain.Enforce))...)
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()
	if err := n.Start(ctx); err != nil {
		log.Print(err)
	}
}
