// Package sso is the OpenID Connect side of single sign-on: getting an ID token that is
// bound to a node's key, fetching an issuer's keys, and judging a token. Who is then
// a member is the roster's to say. docs/reference/login.md describes it.
package sso

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The issuers that strangers share, of which a rule must ask more.
const (
	Google = "https://accounts.google.com"
	GitHub = "https://token.actions.githubusercontent.com"
)

// Provider is what a policy says of one issuer.
type Provider struct {
	Issuer string
	// Client is the ID under which people sign in. Without one, the tokens are workloads'.
	Client, ClientSecret string
	Scopes               []string
	UserClaim            string        // names the person in place of a verified email
	Keys                 []Key         // if set, the issuer is never asked for its own
	Lifetime             time.Duration // of a membership, from when its token was issued
	Admit                []Rule
}

// Rule admits the tokens that meet all its conditions. Of a list, one item must match.
type Rule struct {
	Domains, Groups []string
	Claims          map[string][]string // a value that ends in * matches all that start with the rest
	Tags            []string
}

// Grant is what a token is good for.
type Grant struct {
	User string // as the issuer spells it; empty for a workload
	Tags []string
}

// ErrNotAdmitted means that a token is genuine, but not of those that may join.
var ErrNotAdmitted = errors.New("the policy's `login` section does not admit this account")

// ForWorkloads reports whether the provider's members are jobs and pods, which are ephemeral.
func (p Provider) ForWorkloads() bool { return p.Client == "" }

// Judge returns what the policy gives a token that is bound to binding. It does not check the signature.
func (p Provider) Judge(t *Token, binding string) (g Grant, err error) {
	audience := t.strings("aud")
	switch {
	case t.Issuer != p.Issuer:
		return g, fmt.Errorf("%w: its issuer is %.100q", ErrNotAdmitted, t.Issuer)
	case p.ForWorkloads() && !slices.Equal(audience, []string{binding}), !p.ForWorkloads() && t.string("nonce") != binding:
		return g, fmt.Errorf("the token is not bound to this node's key, so whoever saw it could use it: its nonce, or a workload's only audience, must be %s", binding)
	case p.ForWorkloads():
	case !slices.Contains(audience, p.Client) || len(audience) > 1 && t.string("azp") != p.Client:
		return g, fmt.Errorf("%w: its token is for another client", ErrNotAdmitted)
	case p.UserClaim != "":
		g.User = t.string(p.UserClaim)
	case t.string("email_verified") == "true":
		g.User = t.string("email")
	}
	if g.User == "" && !p.ForWorkloads() {
		return g, fmt.Errorf("%w: its token has no verified email address, nor the claim that `user_claim` names", ErrNotAdmitted)
	}
	err = ErrNotAdmitted
	for _, r := range p.Admit {
		if r.matches(t, g.User) {
			g.Tags, err = append(g.Tags, r.Tags...), nil
		}
	}
	slices.Sort(g.Tags)
	g.Tags = slices.Compact(g.Tags)
	return g, err
}

func (r Rule) matches(t *Token, user string) bool {
	domain := lowerASCII(user[strings.LastIndex(user, "@")+1:])
	// Anybody can make a private Google account under a work address, and keep it after leaving.
	if r.Domains != nil && (!slices.Contains(r.Domains, domain) || t.Issuer == Google && !slices.Contains(r.Domains, lowerASCII(t.string("hd")))) {
		return false
	}
	if r.Groups != nil && !slices.ContainsFunc(t.strings("groups"), func(group string) bool { return slices.Contains(r.Groups, group) }) {
		return false
	}
	for claim, patterns := range r.Claims {
		if !slices.ContainsFunc(t.strings(claim), func(value string) bool { return matchesAny(patterns, value) }) {
			return false
		}
	}
	return true
}

func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, s)
}

func matchesAny(patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return value == pattern || open && strings.HasPrefix(value, prefix)
	})
}

// CheckRule refuses a rule that would admit strangers.
func (p Provider) CheckRule(r Rule) error {
	// names reports whether every value of a claim is whole, or fixed up to a slash.
	names := func(claim string) bool {
		return r.Claims[claim] != nil && !slices.ContainsFunc(r.Claims[claim], func(v string) bool { return strings.HasSuffix(v, "*") && !strings.Contains(v, "/") })
	}
	for claim, patterns := range r.Claims {
		if slices.ContainsFunc(patterns, func(v string) bool { return v == "*" || strings.Contains(strings.TrimSuffix(v, "*"), "*") }) {
			return fmt.Errorf("the claim %q needs a value, or its start and then one *", claim)
		}
	}
	switch {
	case r.Domains == nil && r.Groups == nil && len(r.Claims) == 0:
		return errors.New("this would admit every account of the issuer: add `domains`, `groups` or `claims`")
	case p.ForWorkloads() && r.Domains != nil:
		return errors.New("a workload has no domain: match its `claims`, or give the `client` with which people sign in")
	case p.Issuer == GitHub && !slices.ContainsFunc([]string{"sub", "repository", "repository_id", "repository_owner", "repository_owner_id"}, names):
		return errors.New("this would admit strangers' jobs: match `repository`, as in acme/app or acme/*")
	}
	return nil
}
