// Outsider is a stock libp2p node that holds no token: a DHT server and, unless
// told otherwise, a circuit relay with libp2p's default limits. It prints
// "ready" and its ID, and a line for each request to store a record.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os/signal"
	"syscall"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
)

func main() {
	relays := flag.Bool("relay", true, "be a circuit relay")
	via := flag.String("via", "", "the address of a DHT server in which to look up -find")
	find := flag.String("find", "", "print the providers of this CID, and exit")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	h := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/0.0.0.0/udp/4001/quic-v1", "/ip4/0.0.0.0/tcp/4001")))
	kademlia := must(dht.New(h, dht.Mode(dht.ModeServer), dht.OnRequestHook(func(_ context.Context, s network.Stream, m *pb.Message) {
		if m.GetType() == pb.Message_ADD_PROVIDER {
			fmt.Println("provides", s.Conn().RemotePeer(), cid.NewCidV1(cid.Raw, m.GetKey()))
		}
	})))
	if *find != "" {
		server := must(peer.AddrInfoFromString(*via))
		must(0, h.Connect(ctx, *server))
		must(kademlia.RoutingTable().TryAddPeer(server.ID, true, false))
		for p := range kademlia.FindProvidersAsync(ctx, must(cid.Decode(*find)), 0) {
			fmt.Println(p)
		}
		return
	}
	if *relays {
		must(relay.New(h))
	}
	fmt.Println("ready", h.ID())
	<-ctx.Done()
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
