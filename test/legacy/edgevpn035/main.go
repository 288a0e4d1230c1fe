// Command edgevpn035 runs a stand-in for an EdgeVPN 0.35 node on a lab host.
// It finds its peers by libp2p's mDNS, or through a relay, and prints its
// peer ID once it runs.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	"github.com/songgao/water"
	"github.com/vishvananda/netlink"

	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	c := standin.Config{Tick: 500 * time.Millisecond}
	flag.StringVar(&c.Mode, "ownership", "enforce", "off, observe or enforce")
	flag.DurationVar(&c.Window, "ownership-ttl", 0, "the window of liveness")
	flag.StringVar(&c.Address, "address", "", "the address in the VPN, which is a /24")
	keyFile := flag.String("key", "", "a cached identity")
	flag.Parse()
	if c.Network, err = token.Parse([]byte(os.Getenv("EDGEVPNTOKEN"))); err != nil {
		return err
	}
	if *keyFile != "" {
		text, readErr := os.ReadFile(*keyFile)
		key, err := crypto.UnmarshalPrivateKey(text)
		if err != nil {
			return errors.Join(readErr, err)
		}
		c.Host = append(c.Host, libp2p.Identity(key))
	}
	if c.Device, err = openDevice(c.Address + "/24"); err != nil {
		return err
	}
	n, err := standin.Start(c)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if err := mdns.NewMdnsService(n.Host, c.Network.MDNS, dialler(func(p peer.AddrInfo) { _ = n.Host.Connect(ctx, p) })).Start(); err != nil {
		return err
	}
	fmt.Println("running as", n.ID())
	<-ctx.Done()
	return n.Close()
}

type dialler func(peer.AddrInfo)

func (d dialler) HandlePeerFound(p peer.AddrInfo) { d(p) }

func openDevice(address string) (*water.Interface, error) {
	device, err := water.New(water.Config{DeviceType: water.TUN, PlatformSpecificParams: water.PlatformSpecificParams{Name: "edgevpn0"}})
	if err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName(device.Name())
	if err != nil {
		return nil, err
	}
	addr, err := netlink.ParseAddr(address)
	if err != nil {
		return nil, err
	}
	return device, errors.Join(netlink.LinkSetMTU(link, standin.MTU), netlink.AddrAdd(link, addr), netlink.LinkSetUp(link))
}
