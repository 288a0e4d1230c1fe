package roster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

const (
	// One account has at most so many keys in the roster. Its earliest sign-ins make room.
	maxDevices, maxJobs = 64, 1024
	// earlyToken is how far ahead of a node's clock an issuer's may be, in milliseconds.
	earlyToken = int64(10 * time.Minute / time.Millisecond)
)

// Why a sign-in admits nobody, beside sso.ErrNotAdmitted.
var (
	ErrUnverified = errors.New("the token is not signed with a key that this node knows to be the issuer's")
	ErrLoginTime  = errors.New("the token is too old, or a clock is wrong")
)

// Login is a key's own request to be a member on an issuer's word. It rests on no
// other statement, and counts while the policy in force admits its token.
type Login struct {
	Token string // an ID token that is bound to the signer
	Name  string
}

// Login makes the statement with which host signs in. It is dated as its token is.
func (n Network) Login(host crypto.PrivKey, token, name string) (*Statement, error) {
	parsed, err := sso.ParseToken(token)
	if err != nil {
		return nil, err
	}
	return n.Sign(host, nil, parsed.Issued, Body{Login: &Login{token, strings.ToValidUTF8(name[:min(len(name), MaxNameLength)], "")}})
}

func (s *Statement) readLogin() bool {
	var err error
	s.token, err = sso.ParseToken(s.Login.Token)
	return err == nil && s.Under == nil && s.Needs == 0 && s.Time == s.token.Issued.UnixMilli() && len(s.Login.Name) <= MaxNameLength
}

// Token returns that of a Login.
func (s *Statement) Token() *sso.Token { return s.token }

// account names whose a Login is.
func (s *Statement) account() [2]string { return [2]string{s.token.Issuer, s.token.Subject} }

// loginKey names all the sign-ins of one key.
func loginKey(id peer.ID) ID { return sha256.Sum256([]byte("login" + id)) }

// Providers returns the issuers that the policy in force names.
func (r *Roster) Providers() []sso.Provider {
	if s := r.Policy(); s != nil && s.Needs != 0 {
		if p, err := s.parsed(); err == nil {
			return p.Login
		}
	}
	return nil
}

// Judge returns the terms that a Login gives, which may have ended, or why it gives none.
func (r *Roster) Judge(s *Statement) (Terms, error) { return r.JudgeBy(r.Providers(), s) }

// CheckLogin says why a Login would admit nobody now. One that the roster has is past the question of its age.
func (r *Roster) CheckLogin(s *Statement) error {
	switch t, err := r.Judge(s); {
	case err != nil:
		return err
	case r.disowned(t, s.Time) != nil:
		return revokedPerson(t.User)
	case t.Until <= r.Time() && !r.Has(s.ID()):
		return ErrLoginTime
	}
	return nil
}

func revokedPerson(user string) error {
	return fmt.Errorf("%w: an admin has revoked %s", sso.ErrNotAdmitted, user)
}

// JudgeBy is Judge under another policy's issuers.
func (r *Roster) JudgeBy(providers []sso.Provider, s *Statement) (Terms, error) {
	i := slices.IndexFunc(providers, func(p sso.Provider) bool { return p.Issuer == s.token.Issuer })
	if i < 0 {
		return Terms{}, fmt.Errorf("%w: its issuer is %.100q", sso.ErrNotAdmitted, s.token.Issuer)
	}
	p := providers[i]
	grant, err := p.Judge(s.token, sso.Binding(r.network.ID, s.Signer))
	if err != nil {
		return Terms{}, err
	}
	t := Terms{Tags: grant.Tags, Until: r.memory.Issuers[p.Issuer].extend(s.Time + p.Lifetime.Milliseconds())}
	if p.ForWorkloads() {
		t.Lease = p.Lifetime.Milliseconds()
	} else if t.User, err = policy.ParseUser(grant.User); err != nil {
		return Terms{}, fmt.Errorf("%w: %w", sso.ErrNotAdmitted, err)
	} else if r.bars(t.User, s.Time) {
		return Terms{}, revokedPerson(t.User)
	}
	believed := r.believedUntil(p, s)
	if believed <= r.memory.Time {
		return Terms{}, ErrUnverified
	}
	if t.Until = min(t.Until, believed); s.Time > r.memory.Time+earlyToken || t.Ephemeral() && t.Until <= r.memory.Time {
		return Terms{}, ErrLoginTime
	}
	return t, nil
}

// bars reports whether a person has signed in after being revoked, and no admin has invited them since.
func (r *Roster) bars(user string, at int64) bool {
	revocation := r.revokedUsers[user]
	if revocation == nil || at <= revocation.Time {
		return false
	}
	for _, s := range r.invites {
		if s.Invite.User == user && s.Time > revocation.Time {
			return false
		}
	}
	return true
}

// signIn seats the latest Login of each key. The statements are in order of time.
func (r *Roster) signIn(logins []*Statement) {
	r.noteKeyDeadlines()
	accounts := map[[2]string]int{}
	for _, s := range slices.Backward(logins) {
		pinned, isPinned := r.members[s.Signer]
		if r.logins[s.Signer] != nil || isPinned && !r.renews(pinned, s) {
			continue
		}
		t, err := r.Judge(s)
		account, most := s.account(), maxDevices
		if t.Ephemeral() {
			most = maxJobs
		}
		if err != nil || accounts[account] == most {
			continue
		}
		accounts[account]++
		t.HostName, t.Address, t.Replaces = pinned.HostName, pinned.Address, pinned.Replaces
		r.deadlines = append(r.deadlines, t.Until)
		r.logins[s.Signer], r.byID[s.id] = s, s
		// Its name is only what an admin has confirmed.
		r.members[s.Signer] = Member{ID: s.Signer, Name: pinned.Name, Terms: t, Since: s.Time, basis: s}
	}
}

// keepPlace leaves a member that has since signed in the name, the address and the predecessors that its invite gave it.
func (r *Roster) keepPlace(id peer.ID, invited Terms) {
	m, isMember := r.members[id]
	if !isMember || m.basis.Login == nil {
		return
	}
	if m.HostName, m.Address = cmp.Or(m.HostName, invited.HostName), cmp.Or(m.Address, invited.Address); m.Replaces == nil {
		m.Replaces = invited.Replaces
	}
	r.members[id] = m
}

// LoginOf returns the sign-in on which a key is or was a member, or nil.
func (r *Roster) LoginOf(id peer.ID) *Statement {
	if m, known := r.Known(id); known && m.basis.Login != nil {
		return m.basis
	}
	return nil
}

// loginProof returns what a node needs beside a Login to judge it.
func (r *Roster) loginProof(login *Statement) []*Statement {
	return append(r.vouchesFor(login.token.Issuer), r.Policy())
}

// NextLoginEnd returns when the first membership that rests on an issuer ends, or 0.
func (r *Roster) NextLoginEnd(issuer string) (end int64) {
	for id, s := range r.logins {
		if m, isMember := r.members[id]; isMember && s.token.Issuer == issuer {
			end = min(cmp.Or(end, m.Until), m.Until)
		}
	}
	return end
}

// Newcomer returns the key that a Witness or a Login admits, and otherwise "".
func (s *Statement) Newcomer() peer.ID {
	if s.Witness {
		return s.Under.Signer
	} else if s.Login != nil {
		return s.Signer
	}
	return ""
}
