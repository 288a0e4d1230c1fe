// Package standin plays an EdgeVPN 0.35 node in tests. It follows the
// description of that release on libp2p's stock host and gossipsub router, and
// shares no encoder or rule with the code that it tests.
package standin

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/md5"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/config/token"
)

// Config describes a stand-in.
type Config struct {
	Network token.Network
	Mode    string        // off, observe or enforce
	Tick    time.Duration // between announcements, heartbeats and broadcasts
	Window  time.Duration // of liveness; 480 s if zero
	Address string        // in the VPN, or empty for none
	Device  io.ReadWriter // carries one packet in each call; needed with Address
	// Quiet has it send no heartbeat, and a block only when it writes.
	Quiet bool
	// Gate has it run PeerGuard, and take blocks only from neighbours in its trust zone.
	Gate bool
	Host []libp2p.Option
}

// Node is a running stand-in.
type Node struct {
	Host host.Host

	config Config
	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup
	topic  atomic.Pointer[pubsub.Topic]
	// Routers counts the gossipsub routers that it has started.
	Routers atomic.Int64

	mu        sync.Mutex
	block     Block
	announced map[[2]string]string
}

// Start runs a stand-in until Close.
func Start(c Config) (*Node, error) {
	h, err := libp2p.New(append(c.Host, libp2p.UserAgent("edgevpn"), libp2p.DisableMetrics())...)
	if err != nil {
		return nil, err
	}
	c.Window = cmp.Or(c.Window, 480*time.Second)
	n := &Node{Host: h, config: c, block: Block{Storage: Storage{}}, announced: map[[2]string]string{}}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if c.Address != "" {
		n.startVPN()
	}
	n.work.Go(n.rotate)
	if !c.Quiet {
		n.work.Go(n.keepHouse)
	}
	return n, nil
}

// ID returns the node's peer ID.
func (n *Node) ID() peer.ID { return n.Host.ID() }

// Close stops the node. Its device is the caller's to close.
func (n *Node) Close() error {
	n.cancel()
	n.work.Wait()
	return n.Host.Close()
}

func (n *Node) every(interval time.Duration, step func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for n.ctx.Err() == nil {
		step()
		select {
		case <-ticker.C:
		case <-n.ctx.Done():
		}
	}
}

func (n *Node) keepHouse() {
	n.every(n.config.Tick, func() {
		n.Put("healthcheck", n.ID().String(), time.Now().UTC().Format(time.RFC3339))
		n.reannounce()
		n.reap()
		n.Publish(n.Block())
	})
}

func (n *Node) secret(key, suffix string) string {
	otp := n.config.Network.OTP.Crypto
	otp.Key = key
	return fmt.Sprintf("%x", md5.Sum([]byte(otp.Password(time.Now())+suffix)))
}

// rotate drops the whole router in each window, and starts another.
func (n *Node) rotate() {
	current, drop := "", context.CancelFunc(func() {})
	n.every(100*time.Millisecond, func() {
		name := n.secret(n.config.Network.RoomName, "")
		if name == current {
			return
		}
		drop()
		var ctx context.Context
		ctx, drop = context.WithCancel(n.ctx)
		if n.join(ctx, name) == nil {
			current = name
			n.Routers.Add(1)
		}
	})
	drop()
}

func (n *Node) join(ctx context.Context, name string) error {
	router, err := pubsub.NewGossipSub(ctx, n.Host,
		pubsub.WithFloodPublish(true), pubsub.WithPeerExchange(true), pubsub.WithMaxMessageSize(n.config.Network.MaxMessageSize))
	if err != nil {
		return err
	}
	if n.config.Gate {
		if _, err := n.listen(ctx, router, n.secret(n.config.Network.RoomName, "public"), n.hearChallenge); err != nil {
			return err
		}
	}
	topic, err := n.listen(ctx, router, name, n.hearBlock)
	if err != nil {
		return err
	}
	n.topic.Store(topic)
	return nil
}

func (n *Node) listen(ctx context.Context, router *pubsub.PubSub, name string, hear func(peer.ID, envelope, []byte)) (*pubsub.Topic, error) {
	topic, err := router.Join(name)
	if err != nil {
		return nil, err
	}
	messages, err := topic.Subscribe()
	if err != nil {
		return nil, err
	}
	n.work.Go(func() {
		for {
			m, err := messages.Next(ctx)
			if err != nil {
				return
			}
			if e, text, err := n.open(m.Data); err == nil && m.ReceivedFrom != n.ID() {
				hear(m.ReceivedFrom, e, text)
			}
		}
	})
	return topic, nil
}

func (n *Node) hearBlock(from peer.ID, _ envelope, packed []byte) {
	var b Block
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil && json.NewDecoder(text).Decode(&b) == nil && (!n.config.Gate || n.Get("trustzone", from.String()) != "") {
		n.receive(b)
	}
}

type envelope struct {
	Message     string
	SenderID    string
	Annotations map[string]any
}

func (n *Node) cipher() cipher.AEAD {
	block, _ := aes.NewCipher([]byte(n.secret(n.config.Network.OTP.Crypto.Key, ""))) // the key has 32 bytes
	aead, _ := cipher.NewGCM(block)
	return aead
}

// Publish sends any block, as a node that misbehaves would.
func (n *Node) Publish(b Block) { n.PublishData(n.Seal(b)) }

// Seal returns the data of the message for a block.
func (n *Node) Seal(b Block) []byte {
	var text bytes.Buffer
	packer := gzip.NewWriter(&text)
	data, _ := json.Marshal(b) // plain types, into memory
	_, _ = packer.Write(data)
	_ = packer.Close()
	return n.seal(text.Bytes())
}

// PublishText seals and sends anything.
func (n *Node) PublishText(text []byte) { n.PublishData(n.seal(text)) }

func (n *Node) seal(text []byte) []byte {
	nonce := make([]byte, 12)
	rand.Read(nonce)
	data, _ := json.Marshal(envelope{Message: hex.EncodeToString(n.cipher().Seal(nonce, nonce, text, nil))})
	return data
}

// PublishData sends a message as this node's. What is sent between two routers is lost.
func (n *Node) PublishData(data []byte) {
	if topic := n.topic.Load(); topic != nil {
		_ = topic.Publish(n.ctx, data)
	}
}

func (n *Node) open(data []byte) (e envelope, text []byte, err error) {
	if err := json.Unmarshal(data, &e); err != nil {
		return e, nil, err
	}
	sealed, err := hex.DecodeString(e.Message)
	if err != nil || len(sealed) < 12 {
		return e, nil, io.ErrUnexpectedEOF
	}
	text, err = n.cipher().Open(nil, sealed[:12], sealed[12:], nil)
	return e, text, err
}
