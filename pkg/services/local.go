package services

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/limit"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Local is the Mesh of a node in this process. A node has at most one.
type Local struct {
	node    *node.Node
	parts   node.Parts
	ledger  *blockchain.Ledger
	log     *zap.Logger
	started time.Time
	budget  budget
	callers limit.Counter[peer.ID] // links being served
	served  limit.Counter[peer.ID] // connections being served
	visits  sync.Map               // of *visit

	ctx    context.Context // ends at Close
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu     sync.Mutex
	offers map[entryKey]*offer
	links  map[peer.ID]*link // the link that takes new connections to each owner
	user   *blockchain.Claim // our entry in the users bucket, from the first dial on
}

// Start serves and dials entries through n, which is running. Close the result before n.
func Start(n *node.Node) (*Local, error) {
	parts := node.PartsOf(n)
	m := &Local{
		node: n, parts: parts, ledger: parts.Ledger, log: n.Logger(), started: time.Now(),
		offers: map[entryKey]*offer{}, links: map[peer.ID]*link{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	n.Handle(protocol.StreamsID, func(s network.Stream) {
		if !m.spawn(func() { m.serveLink(s.Conn().RemotePeer(), streamConn{s}) }) {
			_ = s.Reset()
		}
	})
	context.AfterFunc(m.ctx, m.parts.Wire.Serve(rawOffers{m}))
	m.spawn(m.releaseLeftovers)
	rules, stop := n.Trust().Watch()
	m.spawn(func() { defer stop(); m.followRules(rules) })
	return m, nil
}

// Close gives up every offer and aborts every connection.
func (m *Local) Close() error {
	m.node.Unhandle(protocol.StreamsID)
	m.mu.Lock()
	m.cancel()
	user := m.user
	m.user = nil
	m.mu.Unlock()
	m.tasks.Wait()
	if user != nil {
		m.release(user)
	}
	return nil
}

// spawn runs f on a goroutine that Close waits for, unless it is too late for that.
func (m *Local) spawn(f func()) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spawnLocked(f)
}

func (m *Local) spawnLocked(f func()) bool {
	if m.ctx.Err() != nil {
		return false
	}
	m.tasks.Go(f)
	return true
}

// Dial implements Mesh.
func (m *Local) Dial(ctx context.Context, kind Kind, name, target string) (*Conn, error) {
	e, err := m.Lookup(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	if err := m.checkOwner(entryKey{kind, name}, e); err != nil {
		return nil, err
	}
	m.announceUser()
	// A link that was there already may lead to a process that has since been restarted, so it earns a second try.
	for retry := true; ; retry = false {
		l, fresh := m.linkTo(e.Owner)
		wasConnected := l.connected()
		c, err := l.open(ctx, protocol.Open{Bucket: string(kind), Name: name, Target: target})
		switch {
		case err == nil:
			c.Ends = m.ends(e.Owner, target)
			return c, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case CodeOf(err) != "":
			return nil, err
		case l.connected():
			m.retire(l)
		}
		if !retry || fresh || !wasConnected {
			m.log.Debug("an owner does not answer", zap.Stringer("peer", e.Owner), zap.Error(err))
			return nil, Refuse(protocol.RefusedUnreachable, "%s is offered by %s, which does not answer: check that it is running",
				entryKey{kind, name}, describe(e))
		}
	}
}

// describe names an entry's owner in a message.
func describe(e Entry) string {
	if e.OwnerName == "" {
		return e.Owner.String()
	}
	return fmt.Sprintf("%q (%s)", e.OwnerName, e.Owner)
}

// ends describes a connection between this node and p.
func (m *Local) ends(p peer.ID, target string) Ends {
	e, self := Ends{Peer: p, PeerName: m.node.NameOf(p), Target: target}, m.node.ID()
	if p != self && m.record(self).VPN && m.record(p).VPN {
		id := m.node.Network().ID()
		e.Here, e.There = protocol.DerivedAddress(id, []byte(self)), protocol.DerivedAddress(id, []byte(p))
	}
	return e
}

// announceUser lists this node in the users bucket, which shows who uses what others offer.
func (m *Local) announceUser() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.user != nil || m.ctx.Err() != nil || m.node.IsGuest() {
		return
	}
	self := m.node.ID().String()
	value, err := blockchain.Marshal(protocol.User{PeerID: self, Timestamp: time.Now().UTC().Round(0).String()})
	if err == nil {
		m.user, err = m.ledger.Hold(protocol.UsersBucket, self, value)
	}
	if err != nil {
		m.log.Warn("cannot list this node as a user", zap.Error(err))
	}
}
