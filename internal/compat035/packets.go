package compat035

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	maxPacket = 1<<16 - 1
	// So many packets wait for one peer, and so many are on their way. libp2p
	// lets a connection have 256 streams.
	packetQueue, packetsInFlight = 256, 128
	packetTimeout                = 5 * time.Second
)

// MTU is that of a 0.35 node's interface.
func (*Wire) MTU() int { return 1200 }

// Send queues a copy of one IP packet for a peer that the wire Carries. It
// never blocks, and reports whether there was room.
func (w *Wire) Send(p peer.ID, packet []byte) bool {
	old := w.admittedPeer(p)
	if old == nil {
		return false
	}
	select {
	case old.packets <- slices.Clone(packet):
		return true
	default:
		return false
	}
}

// sendPackets writes a peer's packets in order. Only the wait for each
// stream's end, which takes a round trip, is concurrent.
func (w *Wire) sendPackets(old *oldPeer) {
	var closing sync.WaitGroup
	defer closing.Wait()
	inFlight := make(chan struct{}, packetsInFlight)
	for {
		var packet []byte
		select {
		case packet = <-old.packets:
		case <-old.ctx.Done():
			return
		}
		inFlight <- struct{}{}
		ctx, cancel := context.WithTimeout(old.ctx, packetTimeout)
		s, err := w.open(ctx, old, packetProtocol)
		if err != nil {
			cancel()
			<-inFlight
			w.counters.packetsLost.Add(1)
			continue
		}
		context.AfterFunc(ctx, func() { _ = s.Reset() })
		// The peer hands each read to its host as a packet, so this is one write.
		if _, err := s.Write(packet); err != nil || s.CloseWrite() != nil {
			w.counters.packetsLost.Add(1)
		}
		closing.Go(func() {
			// To close sooner would fail the peer's half of the negotiation, and the packet with it.
			_, _ = s.Read(make([]byte, 1))
			cancel()
			<-inFlight
		})
	}
}

// Receive implements wire.Packets.
func (w *Wire) Receive(deliver func(from peer.ID, packet []byte)) (stop func()) {
	w.receiver.Store(&deliver)
	return func() { w.receiver.CompareAndSwap(&deliver, nil) }
}

func (w *Wire) acceptPacket(s network.Stream) {
	from, deliver := s.Conn().RemotePeer(), w.receiver.Load()
	if deliver == nil || !w.Carries(from) {
		w.refuse(s)
		return
	}
	_ = s.SetDeadline(time.Now().Add(packetTimeout)) // if the stream has ended, the read says so
	packet, err := io.ReadAll(io.LimitReader(s, maxPacket+1))
	if err != nil || len(packet) > maxPacket {
		_ = s.Reset()
		return
	}
	(*deliver)(from, packet)
	_ = s.Close()
}
