package standin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// The protocols of the streams.
const (
	VPN     = "/edgevpn/0.1"
	Service = "/edgevpn/service/0.1"
	File    = "/edgevpn/file/0.1"
	Egress  = "/edgevpn/egress/0.1"
)

// MTU is that of a stand-in's interface.
const MTU = 1200

const (
	packetBuffer  = 1420
	streamTimeout = 2 * time.Second
)

// Machine is the value under an address.
type Machine struct{ PeerID, Hostname, OS, Arch, Address, Version string }

// Offer is the value under the name of a service or file.
type Offer struct{ PeerID, Name string }

// PeerAt returns the peer that the value under a key names, or "".
func (n *Node) PeerAt(bucket, key string) peer.ID {
	var named Offer
	_ = json.Unmarshal([]byte(n.Get(bucket, key)), &named) // then it names nobody
	p, _ := peer.Decode(named.PeerID)
	return p
}

func (n *Node) startVPN() {
	n.Announce("machines", n.config.Address, Machine{PeerID: n.ID().String(), Hostname: "old", OS: "linux", Arch: "amd64", Address: n.config.Address})
	n.Host.SetStreamHandler(VPN, func(s network.Stream) {
		for address := range n.Block().Storage["machines"] {
			if n.PeerAt("machines", address) == s.Conn().RemotePeer() {
				_, _ = io.Copy(struct{ io.Writer }{n.config.Device}, s) // each read as one packet
				_ = s.Close()
				return
			}
		}
		_ = s.Reset()
	})
	go func() { // until the caller closes the device
		for {
			packet := make([]byte, packetBuffer)
			size, err := n.config.Device.Read(packet)
			if err != nil {
				return
			}
			if size >= 20 && packet[0]>>4 == 4 {
				to := n.PeerAt("machines", netip.AddrFrom4([4]byte(packet[16:20])).String())
				if to != "" && (n.config.Mode == "off" || n.Live(to)) {
					go func() { _ = n.SendPacket(to, packet[:size]) }() // a packet may be lost
				}
			}
		}
	}()
}

// SendPacket sends one packet on a stream of its own.
func (n *Node) SendPacket(to peer.ID, packet []byte) error {
	ctx, cancel := context.WithTimeout(n.ctx, streamTimeout)
	defer cancel()
	s, err := n.Host.NewStream(ctx, to, VPN)
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = s.Write(packet)
	return err
}

// BeUser lists the node as a user of services, files and exits.
func (n *Node) BeUser() {
	n.Announce("users", n.ID().String(), struct{ PeerID, Timestamp string }{n.ID().String(), time.Now().String()})
}

// Serve answers a protocol for users.
func (n *Node) Serve(id protocol.ID, serve func(network.Stream)) {
	n.Host.SetStreamHandler(id, func(s network.Stream) {
		if n.Get("users", s.Conn().RemotePeer().String()) == "" {
			_ = s.Reset()
			return
		}
		defer s.Close()
		serve(s)
	})
}

// Call opens a stream to the peer that offers a service or file.
func (n *Node) Call(ctx context.Context, bucket, name string, id protocol.ID) (network.Stream, error) {
	owner := n.PeerAt(bucket, name)
	if owner == "" {
		return nil, fmt.Errorf("nobody offers %s/%s", bucket, name)
	}
	return n.Host.NewStream(ctx, owner, id)
}
