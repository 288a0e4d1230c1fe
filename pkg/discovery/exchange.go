package discovery

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-msgio"
	"github.com/libp2p/go-msgio/pbio"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/node/transport"
)

const (
	answerTimeout = 10 * time.Second
	// Of one peer in one message, so many addresses are taken, each of up to so many bytes.
	maxNamedAddrs, maxAddrSize = 64, 512
)

// exchanger carries the DHT's messages in place of the library's sender, which
// knows no filter that depends on the server, and cannot tell that a record was refused.
//
// A server at a public address is told, and believed about, public addresses only.
// So a DHT on a LAN works, and bootstrap peers that lead to the public DHT give nothing away.
type exchanger struct {
	host      host.Host
	protocols []protocol.ID
}

func newExchanger(h host.Host, protocols []protocol.ID) pb.MessageSenderWithDisconnect {
	return exchanger{h, protocols}
}

func (exchanger) OnDisconnect(context.Context, peer.ID) {}

// SendRequest returns a server's answer, less the addresses that it may not send us to.
func (e exchanger) SendRequest(ctx context.Context, server peer.ID, request *pb.Message) (*pb.Message, error) {
	answer := new(pb.Message)
	return answer, e.exchange(ctx, server, func(s network.Stream) error {
		if err := pbio.NewDelimitedWriter(s).WriteMsg(request); err != nil {
			return err
		}
		raw, err := msgio.NewVarintReaderSize(s, network.MessageSizeMax).ReadMsg()
		if err != nil {
			return err
		}
		if err := pb.Unmarshal(raw, answer); err != nil {
			return err
		}
		answer.ProviderPeers = e.choose(answer.GetProviderPeers(), s.Conn())
		for _, p := range answer.GetCloserPeers() {
			filterPeer(p, s.Conn(), bytes.Equal(p.GetId(), request.GetKey())) // servers are only dialled directly
		}
		return nil
	})
}

// choose returns any record of our own, and a few others at random that have an address.
// A server keeps a record for two days, long after it has forgotten the addresses.
func (e exchanger) choose(records []*pb.Message_Peer, from network.Conn) (chosen []*pb.Message_Peer) {
	rand.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
	others := 0
	for _, p := range records {
		own := peer.ID(p.GetId()) == e.host.ID()
		if !own && others == providersEach {
			continue
		}
		if filterPeer(p, from, true); len(p.GetAddrs()) > 0 {
			if chosen = append(chosen, p); !own {
				others++
			}
		}
	}
	return chosen
}

// SendMessage sends a record, and waits for the server to end the stream. The
// protocol has no answer to a record, but a server refuses one by a reset.
func (e exchanger) SendMessage(ctx context.Context, server peer.ID, record *pb.Message) error {
	return e.exchange(ctx, server, func(s network.Stream) error {
		told := pb.NewMessage(record.GetType(), record.GetKey(), 0)
		for _, p := range pb.PBPeersToPeerInfos(record.GetProviderPeers()) {
			if p.Addrs = scopeOf(s.Conn()).Filter(p.Addrs); len(p.Addrs) == 0 {
				return errNoAddress
			}
			told.ProviderPeers = append(told.ProviderPeers, pb.RawPeerInfosToPBPeers([]peer.AddrInfo{*p})...)
		}
		if err := errors.Join(pbio.NewDelimitedWriter(s).WriteMsg(told), s.CloseWrite()); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, io.LimitReader(s, pb.MaxPeerRecordSize))
		return err
	})
}

// exchange runs talk on a stream of its own, so that a reset takes no other
// message with it. It tries once more if the connection turns out to be dead.
func (e exchanger) exchange(ctx context.Context, server peer.ID, talk func(network.Stream) error) error {
	for again := true; ; again = false {
		s, err := e.host.NewStream(ctx, server, e.protocols...)
		if err != nil {
			return err
		}
		keep := context.AfterFunc(ctx, func() { _ = s.Reset() })
		if err = s.SetDeadline(time.Now().Add(answerTimeout)); err == nil {
			err = talk(s)
		}
		keep()
		if err == nil {
			_ = s.Close() // all has been said
			return nil
		}
		_ = s.Reset()
		if !again || !s.Conn().IsClosed() {
			return err
		}
	}
}

// scopeOf returns the scope of the peer at the other end of c, which behind a relay may be anywhere.
func scopeOf(c network.Conn) transport.Scope {
	if transport.KindOf(c.RemoteMultiaddr()) == transport.Circuit {
		return transport.Public
	}
	return transport.ScopeOf(c.RemoteMultiaddr())
}

// filterPeer leaves p the addresses that can be dialled on the word of the peer at the other end of from.
func filterPeer(p *pb.Message_Peer, from network.Conn, circuitsToo bool) {
	addrs := scopeOf(from).Filter(p.Addresses())
	p.Addrs = nil
	for _, addr := range addrs {
		kind, raw := transport.KindOf(addr), addr.Bytes()
		usable := kind > transport.Circuit || kind == transport.Circuit && circuitsToo || addr[0].Code() == ma.P_DNSADDR
		if usable && len(raw) <= maxAddrSize && len(p.Addrs) < maxNamedAddrs {
			p.Addrs = append(p.Addrs, raw)
		}
	}
}
