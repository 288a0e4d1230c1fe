// Package gossip is a leaf of a gossipsub network. It hears and publishes on
// the topics that its neighbours name, and forwards nothing.
//
// It uses go-libp2p-pubsub's messages but not its router. That one gives up on
// a peer for good after four reset streams, and may forget the subscription of
// a peer whose new stream arrives before the end of its old one. EdgeVPN 0.35
// resets its streams in every window. The router would also tell our topics to
// every stranger, and start among nodes that have no need of it.
//
// A leaf never speaks first, so between two leaves nothing is ever sent.
package gossip

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
)

// Protocol is the oldest gossipsub in which a leaf is harmless: from 1.1 on,
// an author sends its own messages to every neighbour, not just to its mesh.
const Protocol = "/meshsub/1.1.0"

// Message is one message whose author's signature has been checked.
type Message struct {
	Author    peer.ID
	Neighbour peer.ID // that delivered it
	Topic     string
	Data      []byte
}

// Config describes a leaf. Its functions are called from many goroutines.
type Config struct {
	Host    host.Host
	MaxSize int // of a frame, in either direction
	// Wanted reports whether a topic is of interest now.
	Wanted func(topic string) bool
	// Joined is called each time that a peer subscribes to a wanted topic, once
	// Publish would reach it. It may turn the peer away.
	Joined func(network.Conn) bool
	// Deliver takes a message. The neighbour's next one waits until it returns.
	Deliver func(Message)
}

// Leaf is one host's end of the gossip.
type Leaf struct {
	config   Config
	key      crypto.PrivKey
	sequence atomic.Uint64
	memory   *semaphore.Weighted // for large frames on their way in

	ctx    context.Context
	cancel context.CancelFunc
	work   sync.WaitGroup

	mu         sync.Mutex
	neighbours map[peer.ID]*neighbour
}

// Start waits for neighbours. It starts no goroutine until one calls.
func Start(c Config) *Leaf {
	l := &Leaf{
		config: c, key: c.Host.Peerstore().PrivKey(c.Host.ID()), neighbours: map[peer.ID]*neighbour{},
		memory: semaphore.NewWeighted(2 * int64(c.MaxSize)),
	}
	// Receivers drop a number that they have seen, even from an earlier run.
	l.sequence.Store(uint64(time.Now().UnixNano()))
	l.ctx, l.cancel = context.WithCancel(context.Background())
	c.Host.SetStreamHandler(Protocol, l.accept)
	return l
}

// Close resets every stream, and waits for the calls that are under way.
func (l *Leaf) Close() {
	l.config.Host.Mux().RemoveHandler(Protocol)
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	l.work.Wait()
}

func (l *Leaf) accept(s network.Stream) {
	l.mu.Lock()
	open := l.ctx.Err() == nil
	if open {
		l.work.Add(1)
	}
	l.mu.Unlock()
	if open {
		defer l.work.Done()
		l.listen(s)
	}
	_ = s.Reset()
}

// Subscribed reports whether any neighbour would get a message on topic.
func (l *Leaf) Subscribed(topic string) bool { return len(l.subscribers(topic)) > 0 }

// Publish signs data and queues it for the neighbours that subscribe to topic.
func (l *Leaf) Publish(topic string, data []byte) error {
	frame, err := l.sign(topic, data)
	if err != nil {
		return err
	}
	for _, n := range l.subscribers(topic) {
		n.queue(frame)
	}
	return nil
}

func (l *Leaf) subscribers(topic string) (found []*neighbour) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, n := range l.neighbours {
		if n.subscribes(topic) {
			found = append(found, n)
		}
	}
	return found
}

// seat makes n its peer's only neighbour. A router resets the older of two
// streams, so two that each reopened theirs would never come to rest.
func (l *Leaf) seat(n *neighbour) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier := l.neighbours[n.conn.RemotePeer()]; earlier != nil {
		earlier.end()
	}
	l.neighbours[n.conn.RemotePeer()] = n
}

func (l *Leaf) unseat(n *neighbour) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.neighbours[n.conn.RemotePeer()] == n {
		delete(l.neighbours, n.conn.RemotePeer())
	}
}
