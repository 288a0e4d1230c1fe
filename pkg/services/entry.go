package services

import (
	"encoding/hex"
	"fmt"
	"regexp"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// Kind is the ledger bucket that holds an entry.
type Kind string

// The kinds of entry that can be dialled.
const (
	Service Kind = protocol.ServicesBucket
	File    Kind = protocol.FilesBucket
	Exit    Kind = protocol.EgressBucket
)

// noun names one entry of the kind in a message. It is empty for a kind that does not exist.
func (k Kind) noun() string {
	return map[Kind]string{Service: "service", File: "file", Exit: "exit"}[k]
}

// Entry is a service, a file or an exit.
type Entry struct {
	Kind Kind
	Name string // for an exit, its peer ID; an offer leaves that empty

	UDP    bool   `json:",omitempty"` // services
	Size   int64  `json:",omitempty"` // files
	SHA256 string `json:",omitempty"` // files, in hex; empty from an owner on another wire

	// Lookup and List fill in the rest.
	Owner     peer.ID `json:",omitempty"`
	OwnerName string  `json:",omitempty"`
	Own       bool    `json:",omitempty"` // the owner is the node that was asked
	// Denied, from List alone, means that the network's access rules keep this node from it.
	Denied bool `json:",omitempty"`
	// OnRequest, from List alone, marks an exit that no admin has chosen. It is used only if the user names it.
	OnRequest bool `json:",omitempty"`
}

// MaxName is the length of the longest name of a service or file.
const MaxName = 128

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+@-]*$`)

// CheckName accepts the names that are safe as they stand in a path, a shell and a terminal.
func CheckName(name string) error {
	if len(name) > MaxName {
		return Refuse(protocol.RefusedInvalid, "the name is %d bytes long: use at most %d", len(name), MaxName)
	}
	if !namePattern.MatchString(name) {
		return Refuse(protocol.RefusedInvalid,
			"%+q is not a valid name: use ASCII letters, digits and . _ + @ -, starting with a letter or digit", name)
	}
	return nil
}

// entryKey locates an entry in the ledger.
type entryKey struct {
	kind Kind
	name string
}

func (k entryKey) String() string { return fmt.Sprintf("%s %q", k.kind.noun(), k.name) }

func (k entryKey) check() error {
	if k.kind.noun() == "" {
		return Refuse(protocol.RefusedInvalid, "%+.40q is not a kind of entry", k.kind)
	}
	return CheckName(k.name)
}

// encode returns the ledger value of e as owner publishes it.
func (e Entry) encode(owner peer.ID) (blockchain.Data, error) {
	switch e.Kind {
	case Service:
		v := protocol.Service{PeerID: owner.String(), Name: e.Name}
		if e.UDP {
			v.Network = "udp"
		}
		return blockchain.Marshal(v)
	case File:
		return blockchain.Marshal(protocol.File{PeerID: owner.String(), Name: e.Name, Size: e.Size, SHA256: e.SHA256})
	default:
		return blockchain.Marshal("ok")
	}
}

// decodeEntry reads a value that any member may have written. It reports false for one that cannot be used.
func decodeEntry(k entryKey, value blockchain.Data) (Entry, bool) {
	e := Entry{Kind: k.kind, Name: k.name}
	owner, valid := k.name, k.check() == nil
	switch k.kind {
	case Service:
		var v protocol.Service
		valid = valid && value.Unmarshal(&v) == nil && (v.Network == "" || v.Network == "udp")
		owner, e.UDP = v.PeerID, v.Network == "udp"
	case File:
		var v protocol.File
		valid = valid && value.Unmarshal(&v) == nil && v.Size >= 0 && (v.SHA256 == "" || isDigest(v.SHA256))
		owner, e.Size, e.SHA256 = v.PeerID, v.Size, v.SHA256
	case Exit:
	}
	var err error
	e.Owner, err = peer.Decode(owner)
	return e, valid && err == nil
}

// isDigest reports whether s is a SHA-256 digest in lower-case hex.
func isDigest(s string) bool {
	b, err := hex.DecodeString(s)
	return err == nil && len(b) == 32 && hex.EncodeToString(b) == s
}
