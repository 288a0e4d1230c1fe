package replication

import (
	"bufio"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// silenceLimit ends a stream on which three root exchanges have been missed.
	silenceLimit = 3*replica.RootInterval + 10*time.Second
	// crossing is how close in time two streams between the same peers count as
	// opened at once. On one connection they always do: its end would have ended the first.
	crossing = 2 * time.Second
)

// session is the stream to one neighbour.
type session struct {
	peer      peer.ID
	stream    network.Stream
	neighbour *blockchain.Neighbour
	ours      bool // we opened it
	trusted   bool
	since     time.Time
}

// adopt makes a stream the one to its peer. If both ends opened one at once, the lower ID's stays.
func (r *Replicator) adopt(stream network.Stream, ours bool) {
	p := stream.Conn().RemotePeer()
	trusted := r.config.Trusted != nil && r.config.Trusted(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.sessions[p]
	weAreLower := r.config.Network.ID() < p
	crossed := old != nil && old.ours != ours && (time.Since(old.since) < crossing || old.stream.Conn() == stream.Conn())
	if r.ctx.Err() != nil || crossed && old.ours == weAreLower {
		_ = stream.Reset()
		return
	}
	neighbour, err := r.config.Ledger.Attach(p, trusted)
	if err != nil {
		_ = stream.Reset()
		return
	}
	s := &session{peer: p, stream: stream, neighbour: neighbour, ours: ours, trusted: trusted, since: time.Now()}
	r.sessions[p] = s
	r.work.Go(func() { r.read(s) })
	r.work.Go(s.write)
	r.work.Go(func() { r.end(s) })
	r.Wake()
}

func (r *Replicator) read(s *session) {
	defer s.neighbour.Detach()
	in := bufio.NewReader(s.stream)
	err := s.neighbour.ReceiveAll(func() (protocol.Sync, error) {
		_ = s.stream.SetReadDeadline(time.Now().Add(silenceLimit))
		return protocol.ReadSync(in)
	})
	if errors.Is(err, protocol.ErrBadFrame) {
		r.badFrames.Add(1)
	}
	r.log.Debug("stream to a neighbour ended", zap.Stringer("peer", s.peer), zap.Error(err))
}

func (s *session) write() {
	defer s.neighbour.Detach()
	out := bufio.NewWriter(s.stream)
	for {
		select {
		case m := <-s.neighbour.Outbox():
			err := protocol.WriteSync(out, m)
			// What the ledger says in one breath shares a packet.
			if err == nil && len(s.neighbour.Outbox()) == 0 {
				err = out.Flush()
			}
			if err != nil {
				return
			}
		case <-s.neighbour.Gone():
			return
		}
	}
}

// end waits until a session is over, and then interrupts its reader and writer.
func (r *Replicator) end(s *session) {
	select {
	case <-s.neighbour.Gone():
	case <-r.ctx.Done():
	}
	_ = s.stream.Reset()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sessions[s.peer] == s {
		delete(r.sessions, s.peer)
		r.picker.Ended(s.peer, s.since, time.Now())
		r.Wake()
	}
}
