package services

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// leftoverGrace is how long a restarted node keeps the entries of its last run for their processes to come back.
const leftoverGrace = 10 * time.Second

// offer is an Offer being served.
type offer struct {
	Offer
	ctx      context.Context // ends when the offer does
	handlers sync.WaitGroup
	movable  sync.Map          // see Conn
	claim    *blockchain.Claim // guarded by Local.mu; replaced when the value changes
}

// Serve implements Mesh.
func (m *Local) Serve(ctx context.Context, o Offer) error {
	if o.Entry.Kind == Exit {
		o.Entry.Name = m.node.ID().String()
	}
	result := make(chan error, 1)
	if !m.spawn(func() { result <- m.serve(ctx, o) }) {
		return net.ErrClosed
	}
	return <-result
}

func (m *Local) serve(ctx context.Context, spec Offer) error {
	k := entryKey{spec.Entry.Kind, spec.Entry.Name}
	if err := k.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	o := &offer{Offer: spec, ctx: ctx}
	claim, err := m.hold(k, o, spec.Entry)
	if err != nil {
		return err
	}
	defer func() {
		m.mu.Lock()
		m.release(o.claim) // under the lock, so that it cannot undo the next offer of the same name
		delete(m.offers, k)
		m.mu.Unlock()
		cancel()
		o.handlers.Wait()
	}()

	var told OfferStatus
	for {
		if now := m.offerStatus(claim); now != told && o.Notify != nil {
			told = now
			o.Notify(now)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-claim.Changed():
			if claim.State() == blockchain.ClaimReleased {
				return Refuse(protocol.RefusedMissing, "%s was removed from the ledger: offer it again", k)
			}
		case e := <-o.Updates:
			e.Kind, e.Name = k.kind, k.name
			if claim, err = m.hold(k, o, e); err != nil {
				return err
			}
		}
	}
}

// hold makes o the node's offer under k, and claims the key with e as its value.
func (m *Local) hold(k entryKey, o *offer, e Entry) (*blockchain.Claim, error) {
	value, err := e.encode(m.node.ID())
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if other := m.offers[k]; other != nil && other != o {
		return nil, Refuse(protocol.RefusedBusy, "this node already offers %s: stop that offer, or choose another name", k)
	}
	claim, err := m.ledger.Hold(string(k.kind), k.name, value)
	if err != nil {
		return nil, fmt.Errorf("offer %s: %w", k, err)
	}
	o.claim, m.offers[k] = claim, o
	return claim, nil
}

func (m *Local) release(c *blockchain.Claim) {
	if err := c.Release(); err != nil {
		m.log.Warn("cannot give up an entry: it stays until this node's lease ends", zap.Error(err))
	}
}

func (m *Local) offerStatus(c *blockchain.Claim) OfferStatus {
	var state OfferState
	switch c.State() {
	case blockchain.ClaimRefused:
		state = Waiting
	case blockchain.ClaimConflict:
		state = Contested
	default:
		return OfferStatus{State: Serving}
	}
	holder := c.Holder()
	return OfferStatus{State: state, Holder: holder, HolderName: m.record(holder).Name}
}

// releaseLeftovers gives up the entries that this identity held when it last crashed and that nothing offers now.
// They would otherwise keep their names for as long as the node lives. It looks twice, because a node that lost its
// store gets them back from the first member that it meets.
func (m *Local) releaseLeftovers() {
	if !wake.Sleep(m.ctx, leftoverGrace) {
		return
	}
	m.releaseUnoffered()
	if wake.Wait(m.ctx, m.ledger.Synced()) {
		m.releaseUnoffered()
	}
}

func (m *Local) releaseUnoffered() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kind := range []Kind{Service, File, Exit} {
		for _, r := range m.ledger.Bucket(string(kind)) {
			k := entryKey{kind, r.Key}
			if e, ok := decodeEntry(k, r.Value); !ok || e.Owner != m.node.ID() || m.offers[k] != nil {
				continue
			}
			if err := m.ledger.Release(r.Bucket, r.Key); err != nil {
				m.log.Warn("cannot give up an entry of an earlier run", zap.Stringer("entry", k), zap.Error(err))
			}
		}
	}
}
