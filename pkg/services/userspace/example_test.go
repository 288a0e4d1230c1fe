package userspace_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

// One node serves HTTP on the overlay, and another fetches it by name. Across
// hosts, leave out the listen address and add node.WithMDNS or node.WithDHT.
func ExampleJoin() {
	shared := token.Generate(token.DefaultInterval)
	join := func(options ...node.Option) (*node.Node, *userspace.Network) {
		n, err := node.New(append(options,
			node.WithNetwork(shared),
			node.WithOwnership(blockchain.Enforce),
			node.ListenAddresses("/ip4/127.0.0.1/udp/0/quic-v1"))...)
		if err != nil {
			log.Fatal(err)
		}
		if err := n.Start(context.Background()); err != nil {
			log.Fatal(err)
		}
		network, err := userspace.Join(n, userspace.Config{})
		if err != nil {
			log.Fatal(err)
		}
		return n, network
	}

	web, webNetwork := join(node.WithName("web"))
	defer web.Close()
	defer webNetwork.Close()
	listener, _ := webNetwork.Listen("tcp", ":80")
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	}()

	laptop, laptopNetwork := join(node.WithName("laptop"), node.WithBootstrapPeers(ma.StringCast(web.ListenAddrs()[0])))
	defer laptop.Close()
	defer laptopNetwork.Close()
	client := http.Client{Transport: &http.Transport{DialContext: laptopNetwork.DialContext}}
	for range 600 { // the name resolves once the nodes have met
		if response, err := client.Get("http://web.edgevpn.internal"); err == nil {
			body, _ := io.ReadAll(response.Body)
			response.Body.Close()
			fmt.Println(string(body))
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	// Output: hello
}
