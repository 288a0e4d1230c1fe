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
	// maxCatchUp bounds the statements that one admission exchange brings. The ledger brings the rest.
	maxCatchUp = 2 * roster.MaxSize

	// refusalLife is how long status shows that a peer refused us.
	refusalLife = 2 * time.Minute
	maxRefusals = 64
)

// admission is one run of the steps that protocol.AdmissionMessage lists.
type admission struct {
	*managed
	stream protocol.AdmissionStream
	peer   peer.ID
	room   int // for statements in a frame that introduces us
}

func (m *managed) vet(stream protocol.AdmissionStream, id peer.ID) error {
	a, v := admission{m, stream, id, briefProof}, m.view.Load()
	ours := protocol.AdmissionMessage{Known: v.admit(id) == nil, Format: protocol.Format}
	if ours.Known {
		ours.Digest = v.roster.Digest().String()
	}
	theirs, err := a.exchange(ours, protocol.MaxLinkFrame)
	// From FormatTeams on, an outdated peer is first shown the statement on which it must close.
	if err == nil && theirs.Format < protocol.FormatTeams {
		err = m.noteFormat(id, theirs.Format)
	}
	if err == nil && theirs.Format < min(v.roster.Needs(), protocol.FormatTeams) {
		err = errOutdated // a newcomer, which could not read what admits it
	}
	if theirs.Format >= protocol.FormatRecovery {
		a.room += roster.MaxSize
	}
	if err == nil && (!ours.Known || !theirs.Known) {
		err = a.introduce(ours.Known, theirs.Known)
	}
	if err == nil && (!ours.Known || ours.Digest != theirs.Digest) {
		err = a.catchUp()
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	delete(m.refusals, id)
	m.mu.Unlock()
	return cmp.Or(m.noteFormat(id, theirs.Format), m.view.Load().admit(id)) // it may have joined only now
}

// exchange makes one step, learns from it, and fails if either side has refused.
func (a admission) exchange(ours protocol.AdmissionMessage, limit int) (protocol.AdmissionMessage, error) {
	theirs, err := a.stream.Exchange(ours, limit)
	if err == nil {
		err = a.hear(theirs.Statements)
	}
	switch {
	case err != nil:
	case ours.Refusal != "":
		err = fmt.Errorf("%w, nor this node it: %s", link.ErrRefused, ours.Refusal)
	case theirs.Refusal != "":
		err = link.ErrRefused
	}
	if theirs.Refusal != "" {
		a.noteRefusal(theirs.Refusal)
	}
	return theirs, err
}

// hear learns all that a member shows us, and from anybody else only what removes members.
func (a admission) hear(texts []json.RawMessage) error {
	known := a.view.Load().roster
	var statements []*roster.Statement
	opaque := known.Needs() > protocol.Format
	for _, text := range slices.DeleteFunc(texts, func(text json.RawMessage) bool { return known.Has(roster.IDOf(text)) }) {
		s, err := a.network.Decode(text)
		if err == nil {
			statements, opaque = append(statements, s), opaque || s.Opaque()
		} else if !opaque { // or else it may rest on that statement
			return fmt.Errorf("%w: %w", protocol.ErrBadFrame, err)
		}
	}
	if len(statements) == 0 {
		return nil
	}
	a.verifyLogins(statements)
	a.update(func(r *roster.Roster) *roster.Roster {
		if _, isMember := r.Member(a.peer); !isMember {
			// An ephemeral member that has vanished does not come back on its own word.
			statements = slices.DeleteFunc(statements, func(s *roster.Statement) bool { return s.Renews != nil && !r.Remembers(s) })
		}
		next := r.With(statements...)
		if _, isMember := next.Member(a.peer); isMember {
			return next
		}
		return r.With(slices.DeleteFunc(statements, func(s *roster.Statement) bool { return s.Revoke == nil && !ends(next, s, a.self) })...)
	})
	return nil
}

// ends reports whether s is what has ended a key's membership.
func ends(r *roster.Roster, s *roster.Statement, id peer.ID) bool {
	m, _ := r.Former(id)
	return m.Ending == s
}

// introduce is for two nodes of which at least one does not know the other as a member.
func (a admission) introduce(weKnow, theyKnow bool) error {
	var ours protocol.AdmissionMessage
	v := a.view.Load()
	switch {
	case weKnow:
		ours.Statements = encodeAll(v.roster.Proof(a.self), a.room)
	case a.wasMember(a.peer):
		// The decision that removed it may have removed us too, and must spread all the same.
		ours.Statements = encodeAll(v.roster.Overrulings(), a.room)
	}
	// A sign-in names its person, so a node with company shows it to members alone.
	if login := a.ownLogin(); !theyKnow && login != nil && (weKnow || len(a.links.Links()) == 0) && (a.join == nil || login.Time > a.join.Time) {
		ours.Join = login.Text()
	} else if !theyKnow && a.join != nil && (weKnow || v.admit(a.self) != nil) {
		join, err := a.network.Dated(a.join, a.config.Key, a.now())
		if err != nil {
			return err
		}
		ours.Join = join.Text()
	}
	theirs, err := a.exchange(ours, maxProof)
	if err != nil {
		return err
	}

	ours = protocol.AdmissionMessage{Refusal: a.witness(theirs.Join)}
	v = a.view.Load()
	if revocation := v.roster.Revocation(a.peer); revocation != nil {
		ours = protocol.AdmissionMessage{Refusal: protocol.AdmissionRevoked, Statements: encodeAll([]*roster.Statement{revocation}, a.room)}
	} else if former, _ := v.roster.Former(a.peer); former.Ending != nil {
		ours.Refusal, ours.Statements = cmp.Or(ours.Refusal, protocol.AdmissionNotMember), encodeAll([]*roster.Statement{former.Ending}, a.room)
	} else if !theyKnow && !weKnow && v.admit(a.peer) == nil {
		ours.Statements = encodeAll(v.roster.Proof(a.self), a.room)
	}
	_, err = a.exchange(ours, maxProof)
	return err
}

// witness admits the peer on its invite, if it needs that and this node can.
func (a admission) witness(text json.RawMessage) protocol.AdmissionRefusal {
	if v := a.view.Load(); text == nil || !errors.Is(v.admit(a.peer), errStranger) || v.admit(a.self) != nil {
		return ""
	}
	join, err := a.network.Decode(text)
	if err != nil || join.Signer != a.peer {
		return protocol.AdmissionNotMember
	} else if join.Login != nil {
		return a.welcome(join)
	}
	now := a.now()
	switch err := a.declare(func(r *roster.Roster) (*roster.Statement, error) { return r.Witness(a.config.Key, join, now) }); {
	case errors.Is(err, roster.ErrExpired):
		return protocol.AdmissionInviteExpired
	case errors.Is(err, roster.ErrWithdrawn):
		return protocol.AdmissionInviteWithdrawn
	case errors.Is(err, roster.ErrUsedUp):
		return protocol.AdmissionInviteUsedUp
	case errors.Is(err, roster.ErrClock):
		return protocol.AdmissionInviteClock
	}
	return "" // the next step says whether it has worked
}

// catchUp gives each side the statements that only the other has.
func (a admission) catchUp() error {
	v := a.view.Load()
	if v.admit(a.peer) != nil {
		_, err := a.exchange(protocol.AdmissionMessage{Refusal: protocol.AdmissionNotMember}, maxProof)
		return err
	}
	var ours protocol.AdmissionMessage
	for _, s := range v.roster.Statements() {
		ours.Have = append(ours.Have, s.ID().String())
	}
	theirs, err := a.exchange(ours, protocol.MaxFrameSize)
	if err != nil {
		return err
	}
	slices.Sort(theirs.Have)
	missing := slices.DeleteFunc(slices.Clone(v.roster.Statements()), func(s *roster.Statement) bool {
		_, has := slices.BinarySearch(theirs.Have, s.ID().String())
		return has
	})
	slices.SortStableFunc(missing, func(x, y *roster.Statement) int { return cmp.Compare(urgency(y), urgency(x)) })
	_, err = a.exchange(protocol.AdmissionMessage{Statements: encodeAll(missing, maxCatchUp)}, protocol.MaxFrameSize)
	return err
}

func urgency(s *roster.Statement) int {
	switch {
	case s.Needs != 0:
		return 4
	case s.Revoke != nil:
		return 3
	case s.Policy != nil:
		return 2
	case s.Witness, s.Login != nil:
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
