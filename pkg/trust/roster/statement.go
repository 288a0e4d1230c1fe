// Package roster decides who is in a managed network.
//
// All that admins and newcomers do is a signed Statement, which holds the chain
// of signatures that leads to it from the first admin key:
//
//	first admin key
//	  └ Appoint                      makes a member's host key an admin
//	      ├ Pin, Confirm, Revoke, Remove, Policy   (or signed by the first key itself)
//	      └ Invite                   certifies a new key
//	          └ Spend                by that key: names the newcomer
//	              └ Join             by the newcomer: consents, and gives its name
//	                  └ Witness      by a member: saw it before the invite expired
//	                                 (or by an ephemeral newcomer, with a Renewal: still runs)
//
// A Login rests on an issuer's signature instead, and on the policy that names the issuer.
//
// The recovery key stands above all that:
//
//	recovery key
//	  └ Replace                      names a new first admin key, which signs under it
//	      └ Revoke                   by the recovery key: puts that into effect, and lists what stands
//
// Statements are only ever added, though the ephemeral ones lapse. A Roster is a pure function of
// a set of them, of what one node remembers and of a time; nothing here does I/O or reads a clock.
package roster

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	// MaxSize is the most bytes that a statement may take.
	MaxSize = 1 << 20
	// MaxNameLength is the most bytes in a member's name.
	MaxNameLength = 255

	maxDepth = 7 // from Witness up to the statement that binds a recovery key
)

// ID is the SHA-256 that names a statement or a seat.
type ID = types.Hash

func compareIDs(a, b ID) int { return bytes.Compare(a[:], b[:]) }

// Network is what statements are bound to.
type Network struct {
	ID   protocol.NetworkID
	Root peer.ID // the first admin key that it was made with
	// Recovery is the recovery key that it was made with, if any.
	Recovery peer.ID
}

// Statement is a signed Body. Every key in it is written as a peer ID. Only
// Network.Decode and signing make one, and nothing changes it afterwards.
type Statement struct {
	Body
	Signer peer.ID
	Time   int64      // Unix milliseconds, by the signer's own account
	Under  *Statement `json:",omitempty"` // what gives the signer the right
	Sig    []byte     `json:",omitempty"`

	id   ID
	text []byte

	token  *sso.Token                     // of a Login
	parsed func() (*policy.Policy, error) // of a Policy
}

// Body is what a statement says. Exactly one field is set, apart from Needs and Renews.
type Body struct {
	// Needs is the protocol.Format that can read and enforce the statement. An
	// admin sets it on all that the first release cannot.
	Needs int `json:",omitempty"`

	Appoint *Appoint `json:",omitempty"`
	Pin     *Pin     `json:",omitempty"`
	Invite  *Invite  `json:",omitempty"`
	Spend   *Spend   `json:",omitempty"`
	Join    *Join    `json:",omitempty"`
	Witness bool     `json:",omitempty"`
	Confirm []ID     `json:",omitempty"` // seats that stand whatever a node saw first
	Revoke  *Revoke  `json:",omitempty"`
	Remove  *Remove  `json:",omitempty"`
	Policy  *Policy  `json:",omitempty"`
	Replace *Replace `json:",omitempty"`
	Rotate  *Rotate  `json:",omitempty"`
	Tally   *Tally   `json:",omitempty"`
	Login   *Login   `json:",omitempty"`
	Vouch   *Vouch   `json:",omitempty"`

	Renews *Renewal `json:",omitempty"` // only with Witness
}

// Replace names a first admin key. Of several, the latest counts.
type Replace struct{ Key peer.ID }

// Appoint makes a member an admin.
type Appoint struct{ Peer peer.ID }

// Pin admits a key. The latest pin of a member sets its terms.
type Pin struct {
	Peer peer.ID
	Name string `json:",omitempty"`
	Terms
}

// Invite lets the holder of Key admit Uses members until Expires.
type Invite struct {
	Key     peer.ID
	Expires int64 // Unix milliseconds
	Uses    int
	Terms
}

// Spend asks for a seat on an invite.
type Spend struct{ Peer peer.ID }

// Join is the consent without which an invite's holder could put its tags on another member.
type Join struct{ Name string }

// Revoke takes rights away. Whoever loses a key's rights can still backdate
// what the key signs, so the statement lists what stands, and the rest is void.
type Revoke struct {
	Peer    peer.ID `json:",omitempty"`
	Name    string  `json:",omitempty"`
	Invites []ID    `json:",omitempty"` // closed to all seats but Seats
	Seats   []ID    `json:",omitempty"` // also confirmed
	// User ends the memberships and invites that admins have given that person so far.
	User string `json:",omitempty"`
	// Spares leaves the invites open that Peer has used.
	Spares bool `json:",omitempty"`

	// Only the first admin key and the recovery key may set these.
	Admins []ID   `json:",omitempty"` // appointments under which only Keep stands
	Keep   []ID   `json:",omitempty"`
	Serial uint64 `json:",omitempty"` // as in Terms, for every member
}

// Policy is one version of the policy file. The highest Serial is in force.
type Policy struct {
	Serial uint64
	Author peer.ID // the node on which it was applied
	// Includes lists the earlier versions, of those still kept, that led to this one.
	Includes []ID `json:",omitempty"`
	Text     string
	Names    map[string]peer.ID `json:",omitempty"`
}

// ID returns the hash of the statement's text.
func (s *Statement) ID() ID { return s.id }

// Parsed returns what a Policy says.
func (s *Statement) Parsed() (*policy.Policy, error) { return s.parsed() }

// Text returns the statement's one encoding, which is JSON. Do not change it.
func (s *Statement) Text() []byte { return s.text }

// IDOf returns the ID that text has if it is a statement.
func IDOf(text []byte) ID { return sha256.Sum256(text) }

func (s *Statement) compare(other *Statement) int {
	return cmp.Or(cmp.Compare(s.Time, other.Time), compareIDs(s.id, other.id))
}

func (s *Statement) encode() {
	s.text, _ = json.Marshal(s) // every field has a plain type
	s.id = IDOf(s.text)
}

func (s *Statement) unsignedText() []byte {
	unsigned := *s
	unsigned.Sig = nil
	unsigned.encode()
	return unsigned.text
}

func (n Network) signedBytes(unsigned []byte) []byte {
	return slices.Concat([]byte("edgevpn statement v1\x00"), n.ID[:], unsigned)
}

// Sign makes a statement. It is an error if key has no right to say that.
func (n Network) Sign(key crypto.PrivKey, under *Statement, now time.Time, body Body) (*Statement, error) {
	signer, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return nil, err
	}
	s := &Statement{Body: body, Signer: signer, Time: now.UnixMilli(), Under: under}
	if s.Sig, err = key.Sign(n.signedBytes(s.unsignedText())); err != nil {
		return nil, err
	}
	s.encode()
	return s, n.checkShape(s)
}

// Decode reads a statement and checks its whole chain. Whether it still counts
// is for a Roster to say.
func (n Network) Decode(text []byte) (*Statement, error) {
	s, err := n.decodeKnown(text)
	if err != nil && len(text) <= MaxSize {
		if opaque, errOpaque := n.decodeOpaque(text); errOpaque == nil {
			return opaque, nil
		}
	}
	return s, err
}

func (n Network) decodeKnown(text []byte) (*Statement, error) {
	s := new(Statement)
	if len(text) > MaxSize || json.Unmarshal(text, s) != nil {
		return nil, errors.New("not a statement")
	}
	var chain []*Statement
	for link := s; link != nil; link = link.Under {
		if chain = append(chain, link); len(chain) > maxDepth {
			return nil, errors.New("the chain of signatures is too long")
		}
		link.encode()
	}
	if !bytes.Equal(s.text, text) {
		return nil, errors.New("not in canonical form")
	}
	for _, link := range slices.Backward(chain) {
		if err := errors.Join(n.checkShape(link), n.verify(link, link.unsignedText())); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (n Network) verify(s *Statement, unsigned []byte) error {
	key, err := s.Signer.ExtractPublicKey()
	if err != nil {
		return err
	}
	if ok, _ := key.Verify(n.signedBytes(unsigned), s.Sig); !ok {
		return errors.New("the signature is wrong")
	}
	return nil
}

// checkShape checks s against the statement above it, which has been checked.
func (n Network) checkShape(s *Statement) error {
	kinds := 0
	for _, set := range []bool{
		s.Remove != nil,
		s.Appoint != nil, s.Pin != nil, s.Invite != nil, s.Spend != nil, s.Join != nil,
		s.Witness, s.Confirm != nil, s.Revoke != nil, s.Policy != nil, s.Replace != nil,
		s.Rotate != nil, s.Tally != nil, s.Login != nil, s.Vouch != nil,
	} {
		if set {
			kinds++
		}
	}
	switch {
	case len(s.text) > MaxSize:
		return fmt.Errorf("a statement may take at most %d bytes", MaxSize)
	case s.Opaque():
		return errors.New("it is a later release's")
	case kinds != 1:
		return errors.New("a statement says exactly one thing")
	case s.Join != nil && len(s.Join.Name) > MaxNameLength:
		return fmt.Errorf("a name may take at most %d bytes", MaxNameLength)
	case !n.entitled(s):
		return errors.New("the signer has no right to say that")
	case s.Policy != nil:
		s.parsed = sync.OnceValues(func() (*policy.Policy, error) { return policy.ParseApplied(s.Policy.Text, s.Policy.Names) })
	}
	return nil
}

func (n Network) entitled(s *Statement) bool {
	under := s.Under
	switch {
	case s.Renews != nil:
		return n.mayRenew(s)
	case s.Login != nil:
		return s.readLogin()
	case s.Replace != nil:
		return n.mayReplace(s)
	case s.replacesRoot():
		return true
	case s.byRoot():
		return s.Signer == n.rootUnder(under) && s.Spend == nil && s.Join == nil && !s.Witness
	case s.Spend != nil:
		return under.Invite != nil && under.Invite.Key == s.Signer
	case s.Join != nil:
		return under.Spend != nil && under.Spend.Peer == s.Signer
	case s.Witness:
		return under.Join != nil && s.Time <= s.invite().Invite.Expires
	case s.Appoint != nil, s.Revoke != nil && (s.Revoke.Admins != nil || s.Revoke.Serial != 0):
		return false
	}
	return under.Appoint != nil && under.Appoint.Peer == s.Signer
}

// byRoot reports whether s needs no appointment, because it is a first admin key's or the recovery key's.
func (s *Statement) byRoot() bool { return s.Under == nil || s.Under.Replace != nil }

// invite returns the Invite that a Spend, Join or Witness rests on.
func (s *Statement) invite() *Statement {
	for s.Invite == nil {
		s = s.Under
	}
	return s
}

// seat names one member's use of one invite, however many members witnessed it.
func seat(join *Statement) ID {
	invite := join.invite().id
	return sha256.Sum256(slices.Concat([]byte("seat"), invite[:], []byte(join.Signer)))
}
