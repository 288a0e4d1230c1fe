package services

import (
	"context"
	"net"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// joinPeriod is how long after its start a node expects its first exchange with a member. Until then, a lookup waits
// up to joinPatience for it before it answers from the ledger that the node has.
const (
	joinPeriod   = 30 * time.Second
	joinPatience = 5 * time.Second
)

// Lookup implements Mesh.
func (m *Local) Lookup(ctx context.Context, kind Kind, name string) (Entry, error) {
	k := entryKey{kind, name}
	if err := k.check(); err != nil {
		return Entry{}, err
	}
	if e, ok := m.find(k); ok && e.Own {
		return e, nil
	}
	joined, err := m.awaitJoin(ctx)
	if err != nil {
		return Entry{}, err
	}
	if e, ok := m.find(k); ok {
		return e, nil
	}
	if _, ok := m.ledger.Lookup(string(kind), name); ok {
		return Entry{}, Refuse(protocol.RefusedMissing, "the ledger's entry for %s is malformed: its owner must offer it again", k)
	}
	if _, ok := m.ledger.GetKey(string(kind), name); ok {
		return Entry{}, Refuse(protocol.RefusedMissing, "the owner of %s is no longer alive: offer it again from any member", k)
	}
	if !joined {
		return Entry{}, Refuse(protocol.RefusedAlone, "no other member has been found yet, so nobody offers %s: check the token and the connection", k)
	}
	return Entry{}, Refuse(protocol.RefusedMissing, "no member offers %s: check the name, and that it is being offered", k)
}

// List implements Mesh.
func (m *Local) List(ctx context.Context, kind Kind) ([]Entry, error) {
	if _, err := m.awaitJoin(ctx); err != nil {
		return nil, err
	}
	var entries []Entry
	for _, r := range m.ledger.Live(string(kind)) {
		e, ok := m.find(entryKey{kind, r.Key})
		if !ok {
			continue
		}
		e.Denied = m.checkOwner(entryKey{kind, r.Key}, e) != nil
		e.OnRequest = kind == Exit && !m.node.Trust().IsDefaultExit(e.Owner)
		entries = append(entries, e)
	}
	return entries, nil
}

// FindMember implements Mesh.
func (m *Local) FindMember(ctx context.Context, word string) (peer.ID, error) {
	if _, err := m.awaitJoin(ctx); err != nil {
		return "", err
	}
	id, err := m.node.FindMember(word)
	if err != nil {
		return "", Refuse(protocol.RefusedMissing, "%v", err)
	}
	return id, nil
}

// awaitJoin holds a new node back until its ledger is current: what it stored in an earlier run may be out of date,
// and what it lacks may exist. It reports whether the ledger has ever been compared with a member's.
func (m *Local) awaitJoin(ctx context.Context) (bool, error) {
	if wake.Closed(m.ledger.Synced()) {
		return true, nil
	}
	select {
	case <-m.ledger.Synced():
		return true, nil
	case <-time.After(min(joinPatience, joinPeriod-time.Since(m.started))):
		return false, nil
	case <-m.ctx.Done():
		return false, net.ErrClosed
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// find returns the entry under k if it is well formed and the member that it names is alive.
func (m *Local) find(k entryKey) (Entry, bool) {
	r, ok := m.ledger.Lookup(string(k.kind), k.name)
	if !ok {
		return Entry{}, false
	}
	e, ok := decodeEntry(k, r.Value)
	if !ok || !m.isLive(e.Owner) || e.Kind == File && e.SHA256 == "" && !m.parts.Wire.Carries(e.Owner) {
		return Entry{}, false
	}
	e.OwnerName, e.Own = m.record(e.Owner).Name, e.Owner == m.node.ID()
	return e, true
}

func (m *Local) isLive(p peer.ID) bool { return p == m.node.ID() || m.ledger.IsOwnerLive(p) }

// record returns what p says about itself, which is nothing if its record is absent or malformed.
func (m *Local) record(p peer.ID) protocol.Node {
	var n protocol.Node
	if value, ok := m.ledger.GetKey(protocol.NodesBucket, p.String()); !ok || value.Unmarshal(&n) != nil {
		return protocol.Node{}
	}
	return n
}
