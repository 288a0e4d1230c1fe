package compat035

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// userPatience is how long a stream waits for its caller's entry in the
	// users bucket. A 0.35 client writes that and calls at once, and calls once.
	userPatience = 4 * time.Second
	// userDelay is the time that a peer gets to take in our own such entry. It
	// shows that it has only with its next block, which may be 15 s away.
	userDelay = 750 * time.Millisecond
	userPoll  = 25 * time.Millisecond
)

var errNotConnected = errors.New("the 0.35 peer is not connected")

// streamProtocols gives the protocol for the entries of each bucket.
func streamProtocols() map[string]libp2pprotocol.ID {
	return map[string]libp2pprotocol.ID{protocol.ServicesBucket: serviceProtocol, protocol.FilesBucket: fileProtocol, protocol.EgressBucket: exitProtocol}
}

// Serve implements wire.Streams.
func (w *Wire) Serve(offers wire.Offers) (stop func()) {
	w.offers.Store(&offers)
	return func() { w.offers.CompareAndSwap(&offers, nil) }
}

func (w *Wire) offered(bucket string) []string {
	if offers := w.offers.Load(); offers != nil {
		return (*offers).Offered(bucket)
	}
	return nil
}

// acceptStream serves the 0.35 peers that the users bucket lists. It also serves
// members a service, because programs written for 0.35 open that stream by hand,
// and go on doing so when both ends have been upgraded.
func (w *Wire) acceptStream(s network.Stream, bucket string) {
	p, offers := s.Conn().RemotePeer(), w.offers.Load()
	isUser := func() bool {
		_, listed := w.ledger.Lookup(protocol.UsersBucket, p.String())
		return listed && w.Carries(p)
	}
	switch linked, member := w.links.FromMember(s); {
	case offers != nil && member && bucket == protocol.ServicesBucket:
		w.memberCalled.Store(true)
		(*offers).Pass(linked, bucket)
	case offers == nil || member || !w.poll(w.ctx, userPatience, isUser):
		w.refuse(s)
	case bucket == protocol.EgressBucket:
		(*offers).Proxy(s, func(ctx context.Context, dial wire.Dialer) error { return answerRequest(ctx, s, dial) })
	default:
		(*offers).Pass(s, bucket)
	}
}

func (w *Wire) refuse(s network.Stream) {
	w.counters.streamsRefused.Add(1)
	_ = s.Reset()
}

// Open implements wire.Streams.
func (w *Wire) Open(ctx context.Context, owner peer.ID, bucket, target string) (network.Stream, error) {
	exit := bucket == protocol.EgressBucket
	if _, port, _ := net.SplitHostPort(target); exit && port == "443" {
		return nil, &protocol.Refusal{Code: protocol.RefusedNoRoute, Reason: "this exit runs EdgeVPN 0.35, which carries only plain HTTP: upgrade it"}
	}
	s, err := w.call(ctx, owner, streamProtocols()[bucket])
	if err != nil {
		return nil, &protocol.Refusal{Code: protocol.RefusedUnreachable, Reason: "the owner, which runs EdgeVPN 0.35, does not answer: check that it is running"}
	}
	if exit {
		s = newExitStream(s)
	}
	return s, nil
}

func (w *Wire) call(ctx context.Context, p peer.ID, id libp2pprotocol.ID) (network.Stream, error) {
	old := w.admittedPeer(p)
	if old == nil {
		return nil, errNotConnected
	}
	w.poll(ctx, userPatience, func() bool { return w.knowsUs(old) })
	s, err := w.open(ctx, old, id)
	if err != nil {
		return nil, err
	}
	// The peer sees no stream until something is written, and we may have nothing to say.
	if _, err := s.Write(nil); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	return s, nil
}

// knowsUs reports whether a peer can be taken to list this node as a user.
func (w *Wire) knowsUs(old *oldPeer) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return old.said.listsUs || !old.introduced.IsZero() && time.Since(old.introduced) >= userDelay
}

func (w *Wire) poll(ctx context.Context, patience time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); {
		if time.Now().After(deadline) || !wake.Sleep(ctx, userPoll) {
			return false
		}
	}
	return true
}

// open does not wait for the peer to accept the protocol.
func (w *Wire) open(ctx context.Context, old *oldPeer, id libp2pprotocol.ID) (network.Stream, error) {
	conn := w.connection(old)
	if conn == nil {
		return nil, errNotConnected
	}
	s, err := conn.NewStream(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.SetProtocol(id); err != nil {
		return nil, errors.Join(err, s.Reset())
	}
	return lazyStream{s, multistream.NewMSSelect(s, id)}, nil
}

// lazyStream sends the protocol's name with its first write.
type lazyStream struct {
	network.Stream
	negotiated io.ReadWriter
}

func (s lazyStream) Read(p []byte) (int, error)  { return s.negotiated.Read(p) }
func (s lazyStream) Write(p []byte) (int, error) { return s.negotiated.Write(p) }
