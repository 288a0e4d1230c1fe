package token

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Invite is what a token needs beyond the network's own to admit a new member
// to a managed network.
type Invite struct {
	Secret string   `yaml:"secret"`          // the invite's private key
	Terms  string   `yaml:"terms"`           // an admin's statement about that key
	Peers  []string `yaml:"peers,omitempty"` // members' multiaddresses, each ending in /p2p/ID
}

// Format gives nothing away, whatever the verb.
func (Invite) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "invite") }

// Managed reports whether admins decide who is a member.
func (n Network) Managed() bool { return n.Admin != "" }

// Root returns the first admin key, or "" in an open network.
func (n Network) Root() peer.ID {
	root, _ := peer.Decode(n.Admin) // Parse has checked it
	return root
}

func isKey(text string) bool {
	id, err := peer.Decode(text)
	if err == nil {
		_, err = id.ExtractPublicKey()
	}
	return err == nil
}
