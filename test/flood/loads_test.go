//go:build soak

package flood

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// load is one way to keep a node busy.
type load struct {
	name string
	// counter is the node's own count of it, which shows that the load arrives.
	counter string
	// send goes on until it fails, and is then called again.
	send func(*member) error
}

func loads() []load {
	return []load{
		{"frames", "ledger_refused_malformed", (*member).sendFrames},
		{"heartbeats", "ledger_refused_bad_signature", (*member).sendForgedBeats},
		{"small-writes", "ledger_entries_merged", func(m *member) error { return m.sendWrites(16) }},
		{"large-writes", "ledger_entries_merged", func(m *member) error { return m.sendWrites(entry.MaxValueSize) }},
		{"handshakes", "tunnel_drop_handshake_rate", (*member).sendKeyOffers},
		{"connections", "links_admitted", (*member).reconnect},
		{"datagrams", "tunnel_drop_unknown_key", (*member).sendJunk},
	}
}

// member holds the token, and speaks to one node without a ledger or a tunnel of its own.
type member struct {
	*node.Node
	signer   entry.Signer
	target   peer.ID
	endpoint netip.AddrPort
	written  int
}

// runMember is the test's program on the member's host. It returns only if it cannot start.
// A node keeps one replication stream to a peer, so each load has an identity of its own.
func runMember(address string, names []string) error {
	for _, l := range loads() {
		if !slices.Contains(names, l.name) {
			continue
		}
		m, err := join(address)
		if err != nil {
			return err
		}
		go func() {
			for told := false; ; {
				if err := l.send(m); err != nil && !told {
					fmt.Printf("%s: first failure: %v\n", l.name, err)
					told = true
				}
			}
		}()
	}
	select {}
}

func join(address string) (*member, error) {
	network, err := token.Parse([]byte(os.Getenv("EDGEVPNTOKEN")))
	if err != nil {
		return nil, err
	}
	addr := ma.StringCast(address)
	m := &member{}
	m.endpoint, _ = transport.Endpoint(addr)
	_, m.target = peer.SplitAddr(addr)
	var key crypto.PrivKey
	if key, _, err = crypto.GenerateEd25519Key(nil); err != nil {
		return nil, err
	}
	if m.signer, err = entry.NewSigner(key); err != nil {
		return nil, err
	}
	withKey := func(c *node.Config) error { c.Key = key; return nil }
	if m.Node, err = node.New(node.WithNetwork(network), withKey, node.WithBootstrapPeers(addr)); err != nil {
		return nil, err
	}
	return m, node.PartsOf(m.Node).Reach.Start(func(peer.ID) {})
}

// replicate calls send again and again on one stream, and discards the replies.
func (m *member) replicate(send func(network.Stream) error) error {
	s, err := m.OpenStream(context.Background(), m.target, protocol.ReplicationProtocol)
	if err != nil {
		return err
	}
	go func() { _, _ = io.Copy(io.Discard, s) }()
	for err == nil {
		err = send(s)
	}
	return errors.Join(err, s.Reset())
}

// sendFrames sends the frames that cost the most to read and to answer, and then one that is no message.
func (m *member) sendFrames() error {
	huge := protocol.Entry{Bucket: "junk", Key: "huge", Owner: m.ID(), Value: entry.Data(strings.Repeat("1", protocol.MaxSyncFrame-1024))}
	return m.replicate(func(s network.Stream) error {
		err := protocol.WriteSync(s, protocol.Sync{Push: &protocol.Push{Offers: []protocol.Offer{{Entry: huge}}}})
		for range 100 {
			err = cmp.Or(err,
				protocol.WriteSync(s, protocol.Sync{Ask: &protocol.Ask{Entries: []string{""}}}),
				protocol.WriteSync(s, protocol.Sync{Root: &protocol.Root{Hash: protocol.Hash{1}, Probe: true}}))
		}
		return cmp.Or(err, protocol.WriteFrame(s, "no message"))
	})
}

// sendForgedBeats sends full frames of heartbeats whose signatures only a whole check shows to be wrong.
func (m *member) sendForgedBeats() error {
	wrong := m.signer.Sign([]byte("something else"))
	beats := make([]protocol.Heartbeat, protocol.MaxGossipRecords)
	for i := range beats {
		beats[i] = protocol.Heartbeat{Owner: m.ID(), Counter: uint64(i + 1), Lease: 10, Mode: uint8(merge.Enforce), Sig: wrong}
	}
	return m.replicate(func(s network.Stream) error {
		return protocol.WriteSync(s, protocol.Sync{Gossip: &protocol.Gossip{Beats: beats}})
	})
}

// sendWrites signs new keys with values of one size, up to the owner's limits and on past them.
func (m *member) sendWrites(size int) error {
	value := entry.Data(strings.Repeat("1", size))
	return m.replicate(func(s network.Stream) error {
		push := &protocol.Push{Offers: make([]protocol.Offer, min(8192, (8<<20)/size))}
		now := time.Now()
		for i := range push.Offers {
			m.written++
			e := entry.Entry{Bucket: "junk", Key: fmt.Sprint(size, "-", m.written), Value: value, Version: uint64(now.UnixNano()), UpdatedAt: now.Unix()}
			push.Offers[i].Entry = protocol.Entry(e.SignedBy(m.signer))
		}
		return protocol.WriteSync(s, protocol.Sync{Push: push})
	})
}

// sendKeyOffers opens many tunnel handshakes at once.
func (m *member) sendKeyOffers() error {
	var opening sync.WaitGroup
	errs := make([]error, 64)
	for i := range errs {
		opening.Go(func() {
			s, err := m.OpenStream(context.Background(), m.target, protocol.TunnelProtocol)
			if errs[i] = err; err != nil {
				return
			}
			offer := protocol.KeyOffer{Index: mathrand.Uint32(), Generation: uint64(time.Now().UnixMilli())}
			rand.Read(offer.Key[:])
			_, errs[i] = s.Write(offer.Append(nil))
			_, _ = s.Read(make([]byte, protocol.KeyOfferSize)) // the node may refuse
			_ = s.Reset()
		})
	}
	opening.Wait()
	return cmp.Or(errs...)
}

// reconnect goes through the handshakes of QUIC and of the token, and hangs up.
func (m *member) reconnect() error {
	return errors.Join(node.PartsOf(m.Node).Links.Connect(context.Background(), m.target), m.Host().Network().ClosePeer(m.target))
}

// sendJunk sends random datagrams. By their first byte, half are the tunnel's and half are QUIC's.
func (m *member) sendJunk() error {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(m.endpoint))
	if err != nil {
		return err
	}
	defer conn.Close()
	source, junk := mathrand.NewChaCha8([32]byte{}), make([]byte, 1400)
	for err == nil {
		_, _ = source.Read(junk[:64])
		if junk[0]%2 == 0 {
			junk[0] %= byte(protocol.TypeRelayed + 2)
		} else {
			junk[0] |= 0x40
			copy(junk[1:], "\x00\x00\x00\x01\x08") // version 1, and the length of a connection ID
		}
		_, err = conn.Write(junk[:1+mathrand.IntN(len(junk))])
	}
	return err
}
