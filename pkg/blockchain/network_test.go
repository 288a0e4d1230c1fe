package blockchain_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	machines = protocol.MachinesBucket
	notes    = "notes" // open
	locks    = "locks" // first claim, for as long as the owner lives
	address  = "10.1.0.1"

	lease   = 12 * time.Second
	latency = 10 * time.Millisecond
	// settled is long enough for a claim to be established everywhere.
	settled = replica.SettleWindow + time.Second
)

// network joins ledgers in memory, on a fake clock.
type network struct {
	*testing.T
	frames atomic.Int64 // sent so far

	mu      sync.Mutex
	members map[peer.ID]*member // those that answer a dial
	work    sync.WaitGroup
}

type member struct {
	*blockchain.Ledger
	id     peer.ID
	signer entry.Signer
	config blockchain.Config
	logs   *observer.ObservedLogs
	stop   func()
}

func inNetwork(t *testing.T, test func(*network)) {
	synctest.Test(t, func(t *testing.T) {
		w := &network{T: t, members: map[peer.ID]*member{}}
		t.Cleanup(w.work.Wait)
		test(w)
	})
}

func (w *network) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *network) wantError(err, want error) {
	w.Helper()
	if !errors.Is(err, want) {
		w.Fatalf("got the error %v, want %v", err, want)
	}
}

// pass advances the clock, and lets everything finish that falls due.
func (w *network) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *network) start(changes ...func(*blockchain.Config)) *member {
	key, _, err := crypto.GenerateEd25519Key(nil)
	w.must(err)
	c := blockchain.Config{Key: key, Mode: blockchain.Enforce, Lease: lease, Policies: blockchain.Registry{
		locks: {Owned: true, Expiry: blockchain.Liveness, Reclaimable: true},
	}}
	for _, change := range changes {
		change(&c)
	}
	return w.open(c)
}

func mode(m blockchain.Mode) func(*blockchain.Config) {
	return func(c *blockchain.Config) { c.Mode = m }
}

func stored(path string) func(*blockchain.Config) {
	return func(c *blockchain.Config) { c.Path = path }
}

func (w *network) open(c blockchain.Config) *member {
	core, logs := observer.New(zap.WarnLevel)
	c.Logger = zap.New(core)
	ledger, err := blockchain.Open(c)
	w.must(err)
	signer, err := entry.NewSigner(c.Key)
	w.must(err)
	m := &member{Ledger: ledger, id: signer.ID(), signer: signer, config: c, logs: logs}
	stopped := make(chan struct{})
	m.stop = sync.OnceFunc(func() {
		w.setRunning(m.id, nil)
		close(stopped)
		w.must(m.Close())
	})
	w.setRunning(m.id, m)
	w.Cleanup(m.stop)
	w.work.Go(func() {
		for {
			select {
			case owner := <-m.Doubts():
				m.Dialled(owner, w.running(owner))
			case <-stopped:
				return
			}
		}
	})
	return m
}

func (w *network) setRunning(id peer.ID, m *member) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.members[id] = m
}

func (w *network) running(id peer.ID) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.members[id] != nil
}

// mesh starts members that are all each other's neighbours.
func (w *network) mesh(count int, changes ...func(*blockchain.Config)) (members []*member) {
	for range count {
		m := w.start(changes...)
		for _, other := range members {
			w.link(m, other)
		}
		members = append(members, m)
	}
	w.pass(time.Second)
	return members
}

// link makes two members neighbours, until one stops or cut is called.
func (w *network) link(a, b *member) (cut func()) {
	ab, err := a.Attach(b.id, false)
	w.must(err)
	ba, err := b.Attach(a.id, false)
	w.must(err)
	w.work.Go(func() { w.carry(ab, ba) })
	w.work.Go(func() { w.carry(ba, ab) })
	return ab.Detach
}

func (w *network) carry(from, to *blockchain.Neighbour) {
	defer to.Detach()
	for {
		select {
		case m := <-from.Outbox():
			var frame bytes.Buffer
			err := protocol.WriteSync(&frame, m)
			if err == nil {
				m, err = protocol.ReadSync(&frame)
			}
			if err != nil {
				w.Error(err)
			}
			w.frames.Add(1)
			select {
			case <-time.After(latency):
				to.Receive(m)
			case <-from.Gone():
				return
			}
		case <-from.Gone():
			return
		}
	}
}

// push hands entries to a member as if a neighbour had sent them, unchecked.
func (w *network) push(from, to *member, entries ...entry.Entry) {
	n, err := to.Attach(from.id, false)
	w.must(err)
	defer n.Detach()
	push := &protocol.Push{ID: 1}
	for _, e := range entries {
		push.Offers = append(push.Offers, protocol.Offer{Entry: protocol.Entry(e)})
	}
	n.Receive(protocol.Sync{Push: push})
}

// sign returns an entry that is dated now. An empty value makes it a tombstone.
func (m *member) sign(bucket, key string, value blockchain.Data) entry.Entry {
	now := time.Now()
	return entry.Entry{
		Bucket: bucket, Key: key, Value: value, Deleted: value == "", Version: uint64(now.UnixNano()), UpdatedAt: now.Unix(),
	}.SignedBy(m.signer)
}

func (m *member) machine() blockchain.Data {
	return blockchain.Data(fmt.Sprintf(`{"PeerID":%q,"Address":%q}`, m.id, address))
}

func (m *member) warning(code string) string {
	for _, w := range m.Warnings() {
		if w.Code == code {
			return w.Message
		}
	}
	return ""
}

// wantValue requires each member to have the value, or for "" not to have the key.
func (w *network) wantValue(bucket, key string, want blockchain.Data, members ...*member) {
	w.Helper()
	for i, m := range members {
		if got, _ := m.GetKey(bucket, key); got != want {
			w.Fatalf("member %d has %s/%s = %q, want %q", i, bucket, key, got, want)
		}
	}
}

func (w *network) wantOneRoot(members ...*member) {
	w.Helper()
	for i, m := range members {
		if got, want := m.Summary().Root, members[0].Summary().Root; got != want {
			w.Fatalf("member %d has the root %s, and the first has %s", i, got, want)
		}
	}
}

func total(counter string, members ...*member) (sum uint64) {
	for _, m := range members {
		sum += m.Counters()[counter]
	}
	return sum
}
