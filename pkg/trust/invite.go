package trust

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// InviteTerms say what an invite is good for.
type InviteTerms struct {
	Tags []string
	// Member has the newcomer's other terms.
	Member  roster.Terms
	Expires time.Time
	Uses    int
	Peers   []string // where to find members
}

// NewInvite returns a token that admits to network, and the statement to submit for it.
func NewInvite(admin roster.Admin, network token.Network, terms InviteTerms) (token.Network, *roster.Statement, error) {
	key, id, err := newKey()
	if err != nil {
		return network, nil, err
	}
	terms.Member.Tags = terms.Tags
	s, err := admin.InviteOn(id, terms.Member, terms.Expires, terms.Uses)
	if err != nil {
		return network, nil, err
	}
	raw, err := key.Raw()
	if err != nil {
		return network, nil, err
	}
	if s.Invite.IsGuest() {
		network = network.ForGuest()
	}
	network.Invite = &token.Invite{Secret: base64.StdEncoding.EncodeToString(raw[:ed25519.SeedSize]), Terms: string(s.Text()), Peers: terms.Peers}
	return network, s, nil
}

// readInvite prepares this node's request to join. The invite's secret is not kept.
func (m *managed) readInvite(invite token.Invite) error {
	seed, err := base64.StdEncoding.DecodeString(invite.Secret)
	if err != nil || len(seed) != ed25519.SeedSize {
		return errors.New("it has no secret")
	}
	secret, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	if err != nil {
		return err
	}
	terms, err := m.network.Decode([]byte(invite.Terms))
	if err != nil {
		return err
	}
	for _, text := range invite.Peers {
		inviter, err := peer.AddrInfoFromString(text)
		if err != nil {
			return errors.New("one of its addresses is not valid")
		}
		m.inviters = append(m.inviters, *inviter)
	}
	m.join, err = m.network.Join(terms, secret, m.config.Key, m.config.Name)
	return err
}

// Inviters returns the addresses of members that the node's invite carries,
// unless it has joined already and has not missed a new token, and so knows better.
func (g *Guard) Inviters() (addrs []ma.Multiaddr) {
	if g.managed == nil || g.Admit(g.self) == nil && !g.fresh && g.guest == nil {
		return nil
	}
	for _, inviter := range g.managed.inviters {
		with, _ := peer.AddrInfoToP2pAddrs(&inviter) // it has an ID
		addrs = append(addrs, with...)
	}
	return addrs
}

// ShortID is how an invite is named to people.
func ShortID(id roster.ID) string { return hex.EncodeToString(id[:5]) }
