package roster

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Opaque reports whether s needs a later release. All that is known of such a
// statement is that an admin signed it, so it must be taken for a restriction.
func (s *Statement) Opaque() bool { return s.Needs > protocol.Format }

// decodeOpaque checks who signed a statement of a later release. Whatever those
// add, they keep these fields, and the signature last.
func (n Network) decodeOpaque(text []byte) (*Statement, error) {
	var head struct {
		Needs  int
		Signer peer.ID
		Time   int64
		Under  json.RawMessage
		Sig    []byte
	}
	if json.Unmarshal(text, &head) != nil || head.Needs <= protocol.Format {
		return nil, errors.New("not a statement")
	}
	s := &Statement{Body: Body{Needs: head.Needs}, Signer: head.Signer, Time: head.Time, Sig: head.Sig, id: IDOf(text), text: bytes.Clone(text)}
	if head.Under != nil {
		var err error
		if s.Under, err = n.decodeKnown(head.Under); err != nil {
			return nil, err
		}
	}
	signature, _ := json.Marshal(s.Sig) // bytes always encode
	unsigned, last := bytes.CutSuffix(text, slices.Concat([]byte(`,"Sig":`), signature, []byte("}")))
	if !last || !n.byAdmin(s) {
		return nil, errors.New("the signer has no right to say that")
	}
	return s, n.verify(s, slices.Concat(unsigned, []byte("}")))
}

// byAdmin reports whether s is signed by a first admin key, or under an appointment.
func (n Network) byAdmin(s *Statement) bool {
	if s.byRoot() {
		return s.Signer == n.rootUnder(s.Under)
	}
	return s.Under.Appoint != nil && s.Under.Appoint.Peer == s.Signer
}

// Needs returns the protocol.Format that a release must have to enforce all
// that counts. Only an admin's word raises it.
func (r *Roster) Needs() int { return r.needs }

func (r *Roster) noteNeeds(s *Statement) {
	for ; s != nil; s = s.Under {
		if s.Needs > r.needs && r.network.byAdmin(s) {
			r.needs = s.Needs
		}
	}
}
