package gossip

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

const (
	patience = 30 * time.Second
	maxSize  = 1 << 20
)

// pair is a leaf that wants the topics starting with "ours", and a host connected to it.
type pair struct {
	leaf     *Leaf
	other    host.Host
	messages chan Message
}

func newHost(t *testing.T) host.Host {
	t.Helper()
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableMetrics())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func newPair(t *testing.T) pair {
	t.Helper()
	p, h := pair{other: newHost(t), messages: make(chan Message, 1024)}, newHost(t)
	p.leaf = Start(Config{
		Host: h, MaxSize: maxSize,
		Wanted:  func(topic string) bool { return strings.HasPrefix(topic, "ours") },
		Joined:  func(network.Conn) bool { return true },
		Deliver: func(m Message) { p.messages <- m },
	})
	t.Cleanup(p.leaf.Close)
	if err := p.other.Connect(t.Context(), peer.AddrInfo{ID: h.ID(), Addrs: h.Addrs()}); err != nil {
		t.Fatal(err)
	}
	return p
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// The stock router gives up on a peer after four of these.
func TestFollowsARouterThatIsReplacedInEachWindow(t *testing.T) {
	p := newPair(t)
	for window := range 2 * pubsub.MaxBackoffAttempts {
		ctx, drop := context.WithTimeout(t.Context(), patience)
		name := fmt.Sprint("ours", window)
		topic := must(must(pubsub.NewGossipSub(ctx, p.other, pubsub.WithFloodPublish(true))).Join(name))
		subscription := must(topic.Subscribe())
		data := bytes.Repeat([]byte{byte(window)}, 2*smallFrame)

		for len(topic.ListPeers()) == 0 && ctx.Err() == nil {
			<-time.After(5 * time.Millisecond)
		}
		if err := p.leaf.Publish(name, data); err != nil {
			t.Fatal(err)
		}
		if m, err := subscription.Next(ctx); err != nil || !bytes.Equal(m.Data, data) || m.GetFrom() != p.leaf.config.Host.ID() {
			t.Fatalf("window %d: the router heard nothing from the leaf: %v", window, err)
		}
		if err := topic.Publish(ctx, data); err != nil {
			t.Fatal(err)
		}
		select {
		case m := <-p.messages:
			if m.Author != p.other.ID() || m.Topic != name || !bytes.Equal(m.Data, data) {
				t.Fatalf("window %d: the leaf heard %s on %s", window, m.Author, m.Topic)
			}
		case <-ctx.Done():
			t.Fatalf("window %d: the leaf heard nothing", window)
		}
		drop()
	}
}

// speak opens a stream to the leaf, and sends frames on it.
func (p pair) speak(t *testing.T, frames ...[]byte) network.Stream {
	t.Helper()
	s := must(p.other.NewStream(t.Context(), p.leaf.config.Host.ID(), Protocol))
	_ = s.SetDeadline(time.Now().Add(patience))
	must(s.Write(bytes.Join(frames, nil)))
	return s
}

func subscribe(topic string) []byte {
	return encodeFrame(&pb.RPC{Subscriptions: []*pb.RPC_SubOpts{{Subscribe: new(true), Topicid: &topic}}})
}

func TestReopensItsStreamWithoutLimit(t *testing.T) {
	p, opened := newPair(t), make(chan struct{}, 64)
	p.other.SetStreamHandler(Protocol, func(s network.Stream) {
		opened <- struct{}{}
		_ = s.Reset()
	})
	p.speak(t, subscribe("ours"))
	for i := range pubsub.MaxBackoffAttempts + 2 {
		select {
		case <-opened:
		case <-time.After(patience):
			t.Fatalf("the leaf gave up after %d streams", i)
		}
	}
}

func TestDeliversOnlyWhatItsAuthorSignedOnAWantedTopic(t *testing.T) {
	p := newPair(t)
	author := &Leaf{config: Config{Host: p.other, MaxSize: maxSize}, key: p.other.Peerstore().PrivKey(p.other.ID())}
	forged := bytes.Replace(must(author.sign("ours", []byte("truth"))), []byte("truth"), []byte("false"), 1)
	p.speak(t, subscribe("theirs"), subscribe("ours"), must(author.sign("theirs", []byte("aside"))), forged, must(author.sign("ours", []byte("last"))))
	if m := <-p.messages; string(m.Data) != "last" {
		t.Errorf("the leaf delivered %q", m.Data)
	}
	if p.leaf.Subscribed("theirs") {
		t.Error("the leaf took up a topic that it does not want")
	}
}

func TestSizesAreBounded(t *testing.T) {
	p := newPair(t)
	size := func(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }
	for name, frames := range map[string][][]byte{
		"before a topic is named": {size(smallFrame + 1)},
		"past the token's limit":  {subscribe("ours"), size(maxSize + 1)},
	} {
		if _, err := p.speak(t, frames...).Read(make([]byte, 1)); !errors.Is(err, network.ErrReset) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := p.leaf.Publish("ours", make([]byte, maxSize)); !errors.Is(err, ErrTooLarge) {
		t.Errorf("publishing too much: %v", err)
	}
	swarm := bytes.Repeat([]byte{0x0a, 0}, maxControl) // empty subscriptions
	if _, err := readFrame(bytes.NewReader(swarm), int64(len(swarm))); err == nil {
		t.Error("a frame of countless parts was decoded")
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add(must(proto.Marshal(&pb.RPC{Publish: []*pb.Message{{From: []byte("nobody"), Data: []byte("data")}}})))
	f.Fuzz(func(t *testing.T, body []byte) {
		rpc, _ := readFrame(bytes.NewReader(body), int64(len(body)))
		for _, m := range rpc.GetPublish() {
			if author, ok := authorOf(m); ok {
				t.Errorf("%s is taken for the author of what nobody signed", author)
			}
		}
	})
}
