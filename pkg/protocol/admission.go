package protocol

import (
	"encoding/json"
	"io"
)

// AdmissionMessage is one step of what follows the token proof on the hello stream, if
// either Greeting says Guarded. In each step the dialler sends one, and then
// the listener. A Refusal ends it.
//
// In a managed network:
//
//  1. Known, Digest, Format   the end, if both know each other and the digests match
//  2. Statements, Join        to a peer that does not know us: why we are a member
//  3. Statements              the same, to a peer that we have only now come to know
//  4. Have
//  5. Statements              those that the other lacks
//
// Steps 2 and 3 are skipped if both know each other. A peer that is not known as
// a member is only ever sent a Join and, if it once was one, its own revocation
// and the decisions that overrule admins.
//
// In an open network, for PeerGuard:
//
//  1. Nonce
//  2. Key, Signature      if the sender has a key
//  3. nothing, or a Refusal
type AdmissionMessage struct {
	Known      bool              `json:",omitempty"` // the receiver is a member, as far as the sender knows
	Digest     string            `json:",omitempty"` // of all the sender's statements
	Format     int               `json:",omitempty"` // of the statements that the sender can read
	Statements []json.RawMessage `json:",omitempty"`
	Join       json.RawMessage   `json:",omitempty"`
	Have       []string          `json:",omitempty"` // statement IDs

	Nonce     []byte `json:",omitempty"`
	Key       []byte `json:",omitempty"` // PKIX
	Signature []byte `json:",omitempty"`

	Refusal AdmissionRefusal `json:",omitempty"`
}

// The values of AdmissionMessage.Format. The first release has 0.
const (
	// FormatRecovery can follow a replacement of the first admin key.
	FormatRecovery = 1
	// FormatTeams knows people, expiry, guests and new tokens, and closes on a statement of a later format.
	FormatTeams = 2
	// Format is this release's.
	Format = FormatTeams
)

// AdmissionRefusal says why a peer that holds the token is not admitted.
type AdmissionRefusal string

// The reasons for a refusal.
const (
	AdmissionNotMember       AdmissionRefusal = "not-a-member"
	AdmissionRevoked         AdmissionRefusal = "revoked"
	AdmissionInviteExpired   AdmissionRefusal = "invite-expired"
	AdmissionInviteWithdrawn AdmissionRefusal = "invite-withdrawn"
	AdmissionInviteUsedUp    AdmissionRefusal = "invite-used-up"
	AdmissionInviteClock     AdmissionRefusal = "invite-clock"
	AdmissionLoginRefused    AdmissionRefusal = "login-refused"
	AdmissionLoginUnverified AdmissionRefusal = "login-unverified"
	AdmissionLoginStale      AdmissionRefusal = "login-stale"
	AdmissionNotInTrustZone  AdmissionRefusal = "not-in-trust-zone"
)

// TokenProtocol hands a member the token that the admins have decided on. The side
// that did not open the stream sends one TokenMessage.
const TokenProtocol = "/edgevpn/token/1"

// TokenMessage is empty if the sender lacks the token too, or may not give it.
type TokenMessage struct {
	Secret string `json:",omitempty"`
}

// AdmissionStream is one end of an admission exchange.
type AdmissionStream struct {
	Stream  io.ReadWriter
	Dialler bool
}

// Exchange makes one step. It reads a frame of at most limit bytes.
func (s AdmissionStream) Exchange(ours AdmissionMessage, limit int) (theirs AdmissionMessage, err error) {
	if s.Dialler {
		err = WriteFrame(s.Stream, ours)
	}
	if err == nil {
		theirs, err = ReadFrame[AdmissionMessage](s.Stream, limit)
	}
	if err == nil && !s.Dialler {
		err = WriteFrame(s.Stream, ours)
	}
	return theirs, err
}
