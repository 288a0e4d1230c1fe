package token

import (
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Invite is what a token needs beyond the network's own to admit a new member
// to a managed network.
type Invite struct {
	Secret string   `yaml:"secret"`          // the invite's private key
	Terms  string   `yaml:"terms"`           // an admin's statement about that key
	Peers  []string `yaml:"peers,omitempty"` // members' multiaddresses, each ending in /p2p/ID
}

// Login is an OpenID Connect issuer, and the public client under which people sign in there.
type Login struct {
	Issuer       string   `yaml:"issuer"`
	Client       string   `yaml:"client"`
	ClientSecret string   `yaml:"client_secret,omitempty"`
	Scopes       []string `yaml:"scopes,omitempty"`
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

// recoveryMark separates the room's secret from the recovery key. The room goes
// into the network's ID and keys, so a token with another recovery key is
// another network's, and releases that know no such key hand it on unchanged.
const recoveryMark = ".recovery."

// WithRecovery returns a new network that is bound to a recovery key for good.
func (n Network) WithRecovery(key peer.ID) Network {
	n.RoomName += recoveryMark + key.String()
	return n
}

// Recovery returns the recovery key that the network was made with, or "".
func (n Network) Recovery() peer.ID {
	_, text, _ := strings.Cut(n.RoomName, recoveryMark)
	key, _ := peer.Decode(text) // the room of any other network is just a secret
	return key
}

func isKey(text string) bool {
	id, err := peer.Decode(text)
	if err == nil {
		_, err = id.ExtractPublicKey()
	}
	return err == nil
}
