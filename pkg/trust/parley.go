package trust

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	// maxProof bounds the frames of a peer that is not known as a member. It has
	// room for the largest decision, which may be all that makes the peer one.
	maxProof = roster.MaxSize + 2*briefProof
	// briefProof is what a peer below protocol.FormatRecovery is sure to read.
	briefProof = 128 << 10
	// maxCatchUp bounds the statements that one parley brings. The ledger brings the rest.
	maxCatchUp = 2 * roster.MaxSize

	// refusalLife is how long status shows that a peer refused us.
	refusalLife = 2 * time.Minute
	maxRefusals = 64
)

// parley is one run of the steps that protocol.Parley lists.
type parley struct {
	*managed
	talk protocol.Talk
	peer peer.ID
	room int // for statements in a frame that introduces us
}

func (m *managed) vet(talk protocol.Talk, id peer.ID) error {
	p, v := parley{m, talk, id, briefProof}, m.view.Load()
	ours := protocol.Parley{Known: v.admit(id) == nil, Format: protocol.FormatRecovery}
	if ours.Known {
		ours.Digest = v.roster.Digest().String()
	}
	theirs, err := p.swap(ours, protocol.MaxLinkFrame)
	if err == nil {
		err = m.noteFormat(id, theirs.Format)
	}
	if theirs.Format >= protocol.FormatRecovery {
		p.room += roster.MaxSize
	}
	if err == nil && (!ours.Known || !theirs.Known) {
		err = p.introduce(ours.Known, theirs.Known)
	}
	if err == nil && (!ours.Known || ours.Digest != theirs.Digest) {
		err = p.catchUp()
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	delete(m.refusals, id)
	m.mu.Unlock()
	return cmp.Or(m.noteFormat(id, theirs.Format), m.view.Load().admit(id)) // it may have joined only now
}

// swap makes one step, learns from it, and fails if either side has refused.
func (p parley) swap(ours protocol.Parley, limit int) (protocol.Parley, error) {
	theirs, err := p.talk.Swap(ours, limit)
	if err == nil {
		err = p.hear(theirs.Statements)
	}
	switch {
	case err != nil:
	case ours.Refusal != "":
		err = fmt.Errorf("%w, nor this node it: %s", link.ErrRefused, ours.Refusal)
	case theirs.Refusal != "":
		err = link.ErrRefused
	}
	if theirs.Refusal != "" {
		p.noteRefusal(theirs.Refusal)
	}
	return theirs, err
}

// hear learns all that a member shows us, and from anybody else only revocations.
func (p parley) hear(texts []json.RawMessage) error {
	known := p.view.Load().roster
	statements, err := decodeAll(p.network, slices.DeleteFunc(texts, func(text json.RawMessage) bool { return known.Has(roster.IDOf(text)) }))
	if err != nil {
		return fmt.Errorf("%w: %w", protocol.ErrBadFrame, err)
	}
	if len(statements) == 0 {
		return nil
	}
	p.update(func(r *roster.Roster) *roster.Roster {
		next := r.With(statements...)
		if _, isMember := next.Member(p.peer); isMember {
			return next
		}
		return r.With(slices.DeleteFunc(statements, func(s *roster.Statement) bool { return s.Revoke == nil })...)
	})
	return nil
}

// introduce is for two nodes of which at least one does not know the other as a member.
func (p parley) introduce(weKnow, theyKnow bool) error {
	var ours protocol.Parley
	v := p.view.Load()
	switch {
	case weKnow:
		ours.Statements = encodeAll(v.roster.Proof(p.self), p.room)
	case p.wasMember(p.peer):
		// The decision that removed it may have removed us too, and must spread all the same.
		ours.Statements = encodeAll(v.roster.Overrulings(), p.room)
	}
	if !theyKnow && p.join != nil && (weKnow || v.admit(p.self) != nil) {
		ours.Join = p.join.Text()
	}
	theirs, err := p.swap(ours, maxProof)
	if err != nil {
		return err
	}

	ours = protocol.Parley{Refusal: p.witness(theirs.Join)}
	v = p.view.Load()
	if revocation := v.roster.Revocation(p.peer); revocation != nil {
		ours = protocol.Parley{Refusal: protocol.ParleyRevoked, Statements: encodeAll([]*roster.Statement{revocation}, p.room)}
	} else if !theyKnow && !weKnow && v.admit(p.peer) == nil {
		ours.Statements = encodeAll(v.roster.Proof(p.self), p.room)
	}
	_, err = p.swap(ours, maxProof)
	return err
}

// witness admits the peer on its invite, if it needs that and this node can.
func (p parley) witness(text json.RawMessage) protocol.ParleyRefusal {
	if v := p.view.Load(); text == nil || !errors.Is(v.admit(p.peer), errStranger) || v.admit(p.self) != nil {
		return ""
	}
	join, err := p.network.Decode(text)
	if err != nil || join.Signer != p.peer {
		return protocol.ParleyStranger
	}
	now := p.now()
	switch err := p.declare(func(r *roster.Roster) (*roster.Statement, error) { return r.Witness(p.config.Key, join, now) }); {
	case errors.Is(err, roster.ErrExpired):
		return protocol.ParleyExpired
	case errors.Is(err, roster.ErrWithdrawn):
		return protocol.ParleyWithdrawn
	case errors.Is(err, roster.ErrUsedUp):
		return protocol.ParleyUsedUp
	}
	return "" // the next step says whether it has worked
}

// catchUp gives each side the statements that only the other has.
func (p parley) catchUp() error {
	v := p.view.Load()
	if v.admit(p.peer) != nil {
		_, err := p.swap(protocol.Parley{Refusal: protocol.ParleyStranger}, maxProof)
		return err
	}
	var ours protocol.Parley
	for _, s := range v.roster.Statements() {
		ours.Have = append(ours.Have, s.ID().String())
	}
	theirs, err := p.swap(ours, protocol.MaxFrameSize)
	if err != nil {
		return err
	}
	slices.Sort(theirs.Have)
	missing := slices.DeleteFunc(slices.Clone(v.roster.Statements()), func(s *roster.Statement) bool {
		_, has := slices.BinarySearch(theirs.Have, s.ID().String())
		return has
	})
	slices.SortStableFunc(missing, func(a, b *roster.Statement) int { return cmp.Compare(urgency(b), urgency(a)) })
	_, err = p.swap(protocol.Parley{Statements: encodeAll(missing, maxCatchUp)}, protocol.MaxFrameSize)
	return err
}

func urgency(s *roster.Statement) int {
	switch {
	case s.Revoke != nil:
		return 3
	case s.Policy != nil:
		return 2
	case s.Witness:
		return 0
	}
	return 1
}

// encodeAll returns the texts of as many statements as fit in size bytes.
func encodeAll(statements []*roster.Statement, size int) (texts []json.RawMessage) {
	for _, s := range statements {
		if len(s.Text()) <= size {
			texts, size = append(texts, s.Text()), size-len(s.Text())
		}
	}
	return texts
}

func decodeAll(network roster.Network, texts []json.RawMessage) (statements []*roster.Statement, err error) {
	statements = make([]*roster.Statement, len(texts))
	for i, text := range texts {
		if statements[i], err = network.Decode(text); err != nil {
			return nil, err
		}
	}
	return statements, nil
}
