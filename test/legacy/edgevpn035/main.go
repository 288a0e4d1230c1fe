// Command edgevpn035 runs a stand-in for an EdgeVPN 0.35 node on a lab host.
// It finds its peers by libp2p's mDNS, or else in the DHT of a bootstrap peer,
// and prints its own address once it runs.
package main

import (
	"context"
	"crypto/md5"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/discovery/mdns"
	"github.com/libp2p/go-libp2p/p2p/discovery/routing"
	"github.com/libp2p/go-libp2p/p2p/discovery/util"
	"github.com/libp2p/go-libp2p/p2p/host/observedaddrs"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	ma "github.com/multiformats/go-multiaddr"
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
	useDHT := flag.Bool("dht", false, "use a DHT, and not mDNS")
	bootstrap := flag.String("bootstrap", "", "the DHT's first peer")
	pattern := flag.String("publish", "", "an expression to publish in the dns bucket, for this address")
	natted := flag.Bool("natted", false, "be reachable through the bootstrap peer's relay, and punch holes")
	late := flag.Bool("punch-late", false, "with -natted: call no member, as between two searches, and be ready to punch only once a circuit has come")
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
	c.Host = append(c.Host, libp2p.ConnectionGater(outside(c.Address+"/24")))
	if relay, err := peer.AddrInfoFromString(*bootstrap); err == nil && *natted {
		observedaddrs.ActivationThresh = 1 // the lab has one observer
		c.Host = append(c.Host, libp2p.ForceReachabilityPrivate(), libp2p.EnableAutoRelayWithStaticRelays([]peer.AddrInfo{*relay}))
		if !*late {
			c.Host = append(c.Host, libp2p.EnableHolePunching())
		}
	} else {
		c.Host = append(c.Host, libp2p.ForceReachabilityPublic(), libp2p.EnableRelayService())
	}
	n, err := standin.Start(c)
	if err != nil {
		return err
	}
	if *late {
		if err := punchLate(n.Host); err != nil {
			return err
		}
	}
	if *pattern != "" {
		n.Announce("dns", *pattern, map[int]string{1: c.Address})
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	dial := dialler(func(p peer.AddrInfo) {
		if !*late || strings.HasSuffix(*bootstrap, p.ID.String()) {
			_ = n.Host.Connect(ctx, p)
		}
	})
	if *useDHT {
		err = searchDHT(ctx, n, c.Network, *bootstrap, dial)
	} else {
		err = mdns.NewMdnsService(n.Host, c.Network.MDNS, dialler(func(p peer.AddrInfo) { go insist(ctx, n, p) })).Start()
	}
	if err != nil {
		return err
	}
	port, err := quicPort(n)
	if err != nil {
		return err
	}
	fmt.Printf("running at /udp/%s/quic-v1/p2p/%s\n", port, n.ID())
	<-ctx.Done()
	return n.Close()
}

func quicPort(n *standin.Node) (string, error) {
	for _, addr := range n.Host.Network().ListenAddresses() {
		if len(addr) == 3 && addr[0].Code() == ma.P_IP4 && addr[1].Code() == ma.P_UDP && addr[2].Code() == ma.P_QUIC_V1 {
			return addr[1].Value(), nil
		}
	}
	return "", errors.New("no QUIC port is open")
}

// outside refuses connections through the VPN itself.
func outside(address string) connmgr.ConnectionGater {
	gater, _ := conngater.NewBasicConnectionGater(nil) // without a store it cannot fail
	if _, subnet, err := net.ParseCIDR(address); err == nil {
		_ = gater.BlockSubnet(subnet)
	}
	return gater
}

// searchDHT keeps providing and looking up the network's rendezvous.
func searchDHT(ctx context.Context, n *standin.Node, secrets token.Network, bootstrap string, dial dialler) error {
	table, err := dht.New(n.Host, dht.Mode(dht.ModeServer), dht.BootstrapPeers())
	if err != nil {
		return err
	}
	search := routing.NewRoutingDiscovery(table)
	go func() {
		for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
			if first, err := peer.AddrInfoFromString(bootstrap); err == nil {
				dial(*first)
			}
			rendezvous := fmt.Sprintf("%x", md5.Sum([]byte(secrets.OTP.DHT.Password(time.Now()))))
			_, _ = search.Advertise(ctx, rendezvous) // the next tick tries again
			found, _ := util.FindPeers(ctx, search, rendezvous)
			for _, p := range found {
				dial(p)
			}
		}
	}()
	return nil
}

// insist dials until it is connected. mDNS reports a peer once, and to both
// ends at the same moment, when their dials can collide.
func insist(ctx context.Context, n *standin.Node, p peer.AddrInfo) {
	const pause, tries = 300 * time.Millisecond, 20
	for try := range tries {
		if try > 0 || n.ID() > p.ID {
			time.Sleep(pause)
		}
		if n.Host.Connect(network.WithForceDirectDial(ctx, "no backoff"), p) == nil {
			return
		}
	}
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
