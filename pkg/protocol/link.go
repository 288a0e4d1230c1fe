package protocol

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

const (
	// HelloProtocol is the first stream of every connection between members.
	// Each side proves that it holds the token, in four Hello frames:
	//
	//	dialler                           listener
	//	   | -- Nonce ----------------------> |
	//	   | <---------------------- Nonce -- |
	//	   | -- Proof, Greeting ------------> |
	//	   | <------------ Proof, Greeting -- |
	//
	// The listener says nothing but a random number until the dialler has
	// proved itself. The stream then stays open and carries LinkMessage frames.
	HelloProtocol = "/edgevpn/hello/1"

	// PunchProtocol opens a way through two NATs for a QUIC connection. Each
	// side sends one Punch frame, the side that opened the stream first.
	PunchProtocol = "/edgevpn/punch/1"

	// MaxLinkFrame bounds every frame of those two protocols.
	MaxLinkFrame = 2048

	// HelloNonceSize is the length of Hello.Nonce.
	HelloNonceSize = 16
)

// Hello is one step of the token proof.
type Hello struct {
	Nonce    []byte    `json:",omitempty"`
	Proof    []byte    `json:",omitempty"`
	Greeting *Greeting `json:",omitempty"`
	// Guest comes with the Nonce of a node that holds no token. Both proofs are then keyed by GuestSecret.
	Guest bool `json:",omitempty"`
}

// Greeting is what members tell each other about the connection itself.
type Greeting struct {
	Instance uint64         // random for each run: tells a restart or a clone from a second connection
	Time     int64          // the sender's clock, in Unix milliseconds
	Observed netip.AddrPort `json:",omitzero"`  // the receiver's address, as the sender sees it
	Relay    bool           `json:",omitempty"` // the sender is willing to relay
	Guarded  bool           `json:",omitempty"` // the sender asks for an admission exchange
	Hybrid   bool           `json:",omitempty"` // the sender reads a KeyOffer with the flag Hybrid
}

// HelloRole says which end of a connection made a proof.
type HelloRole string

// The two ends of a connection.
const (
	HelloDialler  HelloRole = "dialler"
	HelloListener HelloRole = "listener"
)

// HelloTranscript is what a proof is bound to. The peer IDs, in binary, are
// those that the transport authenticated, so a proof cannot be passed on.
type HelloTranscript struct {
	Dialler, Listener           string
	DiallerNonce, ListenerNonce []byte
}

// Proof returns the HMAC-SHA256 by which role shows that it knows key.
func (t HelloTranscript) Proof(key [32]byte, role HelloRole) []byte {
	mac := hmac.New(sha256.New, key[:])
	for _, field := range []string{HelloProtocol, string(role), t.Dialler, t.Listener, string(t.DiallerNonce), string(t.ListenerNonce)} {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(field))))
		mac.Write([]byte(field))
	}
	return mac.Sum(nil)
}

// LinkMessage looks after an admitted connection. None is sent on a timer.
type LinkMessage struct {
	Ping      uint64         `json:",omitempty"` // asks for a Pong with the same number
	Pong      uint64         `json:",omitempty"`
	Time      int64          `json:",omitempty"` // with Pong: as in Greeting
	Observed  netip.AddrPort `json:",omitzero"`  // as in Greeting
	Idle      bool           `json:",omitempty"` // close the connection unless you need it
	Duplicate *Duplicate     `json:"Twin,omitempty"`
}

// Duplicate tells a node that a second running node has its identity. The zero
// value withdraws the report.
type Duplicate struct {
	Seen    bool       `json:",omitempty"`
	Address netip.Addr `json:",omitzero"`         // where the other one connects from, if known
	Standby bool       `json:"Benched,omitempty"` // the other one came first, so this connection carries nothing
}

// Punch lists where the sender's UDP port may be reached.
type Punch struct {
	Endpoints []netip.AddrPort
}
