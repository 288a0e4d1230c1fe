package gossip

import (
	"bufio"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/internal/wake"
)

const (
	// introduction is how long a peer has to name a topic of ours.
	introduction = 10 * time.Second
	// frameTimeout is how long one frame may take, in either direction.
	frameTimeout = 30 * time.Second
	// reminder is how often our subscription is repeated. A router forgets it
	// whenever one of its own streams ends, and does not ask again.
	reminder = 10 * time.Second
	// Our stream is reopened for as long as the neighbour's lasts.
	firstReopen, lastReopen = 50 * time.Millisecond, 2 * time.Second

	outboxSize = 4 // past it the oldest frame goes: each block replaces the last
)

var errTurnedAway = errors.New("the peer was turned away")

// neighbour is a peer's router. It lasts as long as the stream that the router
// opened to us, and has one stream back.
type neighbour struct {
	conn   network.Conn
	end    context.CancelFunc
	outbox chan []byte // an empty frame asks for the subscription to be sent

	mu     sync.Mutex
	topics []string // its own that we want, and so ours too
}

// listen serves one inbound stream until it ends.
func (l *Leaf) listen(s network.Stream) {
	ctx, cancel := context.WithCancel(l.ctx)
	n := &neighbour{conn: s.Conn(), end: cancel, outbox: make(chan []byte, outboxSize)}
	var speaker sync.WaitGroup
	defer speaker.Wait()
	defer cancel()
	defer l.unseat(n)
	context.AfterFunc(ctx, func() { _ = s.Reset() })

	seat := sync.OnceFunc(func() {
		l.seat(n)
		speaker.Go(func() { n.speak(ctx) })
	})
	in := &inbound{Leaf: l, from: n, stream: s, reader: bufio.NewReader(s), seat: seat, deadline: time.Now().Add(introduction)}
	for in.next(ctx) == nil {
	}
}

// inbound is the reading half of a neighbour.
type inbound struct {
	*Leaf
	from     *neighbour
	stream   network.Stream
	reader   *bufio.Reader
	seat     func()
	deadline time.Time // to name a topic by; zero once it has
}

// next reads and handles one frame. Of gossipsub's control messages none needs
// an answer: a router that has put us in its mesh just sends us more.
func (in *inbound) next(ctx context.Context) error {
	limit := smallFrame
	if in.deadline.IsZero() {
		limit = in.config.MaxSize
	}
	_ = in.stream.SetReadDeadline(in.deadline) // if the stream has ended, the read says so
	size, err := readSize(in.reader, limit)
	if err != nil {
		return err
	}
	release, err := in.reserve(ctx, size)
	if err != nil {
		return err
	}
	defer release()
	if in.deadline.IsZero() {
		_ = in.stream.SetReadDeadline(time.Now().Add(frameTimeout))
	}
	rpc, err := readFrame(in.reader, size)
	if err != nil {
		return err
	}
	if in.from.subscribe(rpc.GetSubscriptions(), in.config.Wanted) {
		in.deadline = time.Time{}
		in.seat()
		in.from.queue(nil)
		if !in.config.Joined(in.from.conn) {
			return errTurnedAway
		}
	}
	for _, m := range rpc.GetPublish() {
		if !in.from.subscribes(m.GetTopic()) {
			continue
		}
		if author, ok := authorOf(m); ok && author != in.config.Host.ID() {
			in.config.Deliver(Message{Author: author, Neighbour: in.from.conn.RemotePeer(), Topic: m.GetTopic(), Data: m.GetData()})
		}
	}
	return nil
}

// subscribe applies changes, and reports whether they add a wanted topic.
func (n *neighbour) subscribe(changes []*pb.RPC_SubOpts, wanted func(string) bool) (added bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, change := range changes {
		topic := change.GetTopicid()
		if !change.GetSubscribe() {
			n.topics = slices.DeleteFunc(n.topics, func(held string) bool { return held == topic })
		} else if !slices.Contains(n.topics, topic) && wanted(topic) {
			n.topics = append(slices.DeleteFunc(n.topics, func(held string) bool { return !wanted(held) }), topic)
			added = true
		}
	}
	return added
}

func (n *neighbour) subscribes(topic string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Contains(n.topics, topic)
}

func (n *neighbour) subscription() []byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	var rpc pb.RPC
	for _, topic := range n.topics {
		rpc.Subscriptions = append(rpc.Subscriptions, &pb.RPC_SubOpts{Subscribe: new(true), Topicid: &topic})
	}
	return encodeFrame(&rpc)
}

// queue never blocks.
func (n *neighbour) queue(frame []byte) {
	for {
		select {
		case n.outbox <- frame:
			return
		default:
		}
		select {
		case <-n.outbox:
		default:
		}
	}
}

// speak keeps a stream open to the neighbour, and empties the outbox into it.
func (n *neighbour) speak(ctx context.Context) {
	for wait := firstReopen; ctx.Err() == nil; wait = min(2*wait, lastReopen) {
		opened := time.Now()
		if s, err := n.conn.NewStream(ctx); err == nil {
			n.write(ctx, s)
		}
		if time.Since(opened) > lastReopen {
			wait = firstReopen
		}
		wake.Sleep(ctx, wait)
	}
}

// write returns when s has failed.
func (n *neighbour) write(ctx context.Context, s network.Stream) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = s.Reset() })
	if errors.Join(s.SetProtocol(Protocol), s.SetDeadline(time.Now().Add(frameTimeout))) != nil ||
		multistream.SelectProtoOrFail[protocol.ID](Protocol, s) != nil || s.SetDeadline(time.Time{}) != nil {
		return
	}
	watcher.Go(func() {
		_, _ = s.Read(make([]byte, 1)) // a router sends nothing back, so this is the stream's end
		cancel()
	})
	remind := time.NewTicker(reminder)
	defer remind.Stop()
	for frame := []byte(nil); ; {
		if frame == nil {
			frame = n.subscription()
		}
		_ = s.SetWriteDeadline(time.Now().Add(frameTimeout)) // if the stream has ended, the write says so
		if _, err := s.Write(frame); err != nil {
			return
		}
		select {
		case frame = <-n.outbox:
		case <-remind.C:
			frame = nil
		case <-ctx.Done():
			return
		}
	}
}
