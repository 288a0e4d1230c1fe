package types

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"net/netip"
	"time"
)

// Member is a key that a managed network has heard of.
type Member struct {
	ID       PeerID `json:"id"`
	Name     string `json:"name"`
	JoinedAs string `json:"joined_as,omitempty"` // its name then, if that was another
	// Membership is "member", "expired", "replaced", "revoked", or "held" while its use of an invite waits for an admin.
	Membership string       `json:"standing"`
	Admin      bool         `json:"admin"`
	Tags       []string     `json:"tags"`
	Invite     string       `json:"invite,omitempty"` // empty if it used none
	Since      time.Time    `json:"since"`            // that it has had this membership
	Live       bool         `json:"live"`
	State      MemberState  `json:"state"`
	Addresses  []netip.Addr `json:"addresses"`
	Gateway    PeerID       `json:"gateway,omitempty"` // of a WireGuard device
	User       string       `json:"user,omitempty"`    // the person that it belongs to
	Until      time.Time    `json:"until,omitzero"`    // when the membership ends, or ended
	Ephemeral  bool         `json:"ephemeral,omitempty"`
}

// Identity says who has an overlay address. In an open network it has no person and no tags.
type Identity struct {
	ID PeerID `json:"id"`
	// Name is its label in DNS. Members choose their own, so grant access by ID, User or Tags.
	Name      string      `json:"name"`
	User      string      `json:"user,omitempty"` // an email address, in lower case
	Tags      []string    `json:"tags"`
	Live      bool        `json:"live"`
	State     MemberState `json:"state"`
	Until     time.Time   `json:"until,omitzero"`
	Ephemeral bool        `json:"ephemeral,omitempty"`
}

// Hash is the SHA-256 that names an admin's statement, or what an admin endorses.
type Hash [sha256.Size]byte

func (id Hash) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id Hash) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *Hash) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return errors.New("not a statement's ID")
	}
	*id = Hash(raw)
	return nil
}
