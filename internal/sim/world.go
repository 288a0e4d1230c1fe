// Package sim runs the ledger's real core, and the real choice of neighbours,
// on a simulated network with simulated clocks and disks. Everything follows
// from a seed, so a run that fails can be replayed.
//
// World is the machinery. Run plays a seeded schedule of writes, faults and
// lies in one, and checks what must hold throughout and at the end.
package sim

import (
	"crypto/ed25519"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// startOfTime is the true time when a world begins, in Unix seconds: 2030.
const startOfTime = 1893456000

// World is a network of nodes.
type World struct {
	Rand  *rand.Rand
	Now   time.Duration
	Nodes []*Node

	// Tick is how often nodes tick.
	Tick time.Duration
	// A message takes Latency and up to Jitter more. It keeps its place in its
	// stream and arrives, as on a real one, unless Reorder or Loss is set.
	Latency, Jitter time.Duration
	Reorder         bool
	Loss            float64
	// Discovery is how often a node happens upon some other. With zero it does
	// so only while it has no neighbour.
	Discovery time.Duration
	// Closed has nodes pick their neighbours among Nodes alone, whoever else is live.
	Closed bool
	// RealCrypto signs with Ed25519. The stand-in is some hundred times faster,
	// and only a liar's good manners keep it from forging.
	RealCrypto bool
	// Meet, if set, has the last word on each dial that gets through, as a guard does.
	Meet func(dialler, listener *Node) bool
	// Trace, if set, gets a line for each thing that happens.
	Trace io.Writer
	// Tap, if set, sees all that a node sends to a neighbour in one step. It must not keep the slice.
	Tap func(from, to *Node, messages []protocol.Sync)

	byID   map[peer.ID]*Node
	events eventQueue
	outbox []protocol.Sync // reused by every step
}

// NewWorld returns an empty world with a quick, reliable network.
func NewWorld(seed uint64) *World {
	return &World{
		Rand: rand.New(rand.NewPCG(seed, 0)), Tick: 500 * time.Millisecond, Latency: 10 * time.Millisecond,
		byID: map[peer.ID]*Node{},
	}
}

// Wall returns the true time.
func (w *World) Wall() time.Time { return time.Unix(startOfTime, int64(w.Now)) }

// After schedules f.
func (w *World) After(d time.Duration, f func()) { w.events.push(w.Now+d, f) }

// Run lets time pass.
func (w *World) Run(d time.Duration) { w.RunUntil(d, d, func() bool { return false }) }

// RunUntil lets time pass until done, which it asks at every interval, or
// until the limit. It reports whether done said so.
func (w *World) RunUntil(limit, interval time.Duration, done func() bool) bool {
	for end := w.Now + limit; !done(); {
		if w.Now >= end {
			return false
		}
		until := min(w.Now+interval, end)
		for w.events.due(until) {
			e := w.events.pop()
			w.Now = e.at
			e.do()
		}
		w.Now = until
	}
	return true
}

func (w *World) tracef(format string, args ...any) {
	if w.Trace != nil {
		fmt.Fprintf(w.Trace, "%9.3f %s\n", w.Now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// between returns a random time from low up to high.
func (w *World) between(low, high time.Duration) time.Duration {
	return low + time.Duration(w.Rand.Int64N(int64(high-low)+1))
}

func pick[T any](w *World, from []T) T { return from[w.Rand.IntN(len(from))] }

// Name returns what traces call a peer.
func (w *World) Name(id peer.ID) string {
	if n := w.byID[id]; n != nil {
		return n.Name
	}
	return fmt.Sprintf("sybil-%x", id[max(len(id)-2, 0):])
}

// NewSigner makes an identity.
func (w *World) NewSigner() entry.Signer {
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(w.Rand.Uint32())
	}
	if !w.RealCrypto {
		return standIn(protocol.PeerID(seed[:]))
	}
	key, _, err := crypto.GenerateEd25519Key(rand.NewChaCha8(seed))
	if err != nil {
		panic(err)
	}
	signer, err := entry.NewSigner(key)
	if err != nil {
		panic(err)
	}
	return signer
}

// Verify checks a signature of this world's kind.
func (w *World) Verify(signer peer.ID, message, signature []byte) bool {
	if w.RealCrypto {
		return entry.Verify(signer, message, signature)
	}
	want := standIn(signer).signature(message)
	return string(signature) == string(want[:])
}

// standIn signs with a hash of the message, and its own ID.
type standIn peer.ID

func (s standIn) ID() peer.ID { return peer.ID(s) }

func (s standIn) Sign(message []byte) []byte {
	signature := s.signature(message)
	return signature[:]
}

func (s standIn) signature(message []byte) (signature [ed25519.SignatureSize]byte) {
	binary.BigEndian.PutUint64(signature[:], xxhash.Sum64(message))
	copy(signature[8:], s)
	return signature
}
