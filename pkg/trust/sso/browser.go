package sso

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	// Callback is where this machine waits for the browser. Some issuers want the port registered, so it is fixed.
	Callback = "127.0.0.1:8976"
	// RedirectURL is the same to the issuer. Entra takes no address in place of the name.
	RedirectURL = "http://localhost:8976/callback"
)

// ErrOtherSignIn means that an address is not the answer to this sign-in.
var ErrOtherSignIn = errors.New("that is not where this sign-in has led: give the whole address, which starts with " + RedirectURL)

// SignIn is one run of the authorization code flow with PKCE. The device flow is
// not offered, because it has no nonce with which to bind the token.
type SignIn struct {
	// URL is for the person to open.
	URL string

	config          oauth2.Config
	state, verifier string
}

// Begin prepares a sign-in whose token will have binding as its nonce.
func Begin(ctx context.Context, p Provider, binding string) (*SignIn, error) {
	provider, err := discover(ctx, p.Issuer)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the issuer: %w", err)
	}
	s := &SignIn{state: rand.Text(), verifier: oauth2.GenerateVerifier(), config: oauth2.Config{
		ClientID: p.Client, ClientSecret: p.ClientSecret, Endpoint: provider.Endpoint(), RedirectURL: RedirectURL,
		Scopes: append([]string{oidc.ScopeOpenID, "email", "profile"}, p.Scopes...),
	}}
	if p.ClientSecret == "" {
		s.config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	s.URL = s.config.AuthCodeURL(s.state, oidc.Nonce(binding), oauth2.S256ChallengeOption(s.verifier))
	return s, CheckURL(s.URL)
}

// Finish returns the ID token, given the address to which the issuer has sent the browser.
func (s *SignIn) Finish(ctx context.Context, redirected string) (string, error) {
	u, err := url.Parse(strings.Trim(redirected, " \t\r\n\"'<>"))
	if err != nil || u.Query().Get("state") != s.state {
		return "", ErrOtherSignIn
	} else if refusal := u.Query().Get("error"); refusal != "" {
		return "", fmt.Errorf("the issuer has refused: %.100q, %.300q", refusal, u.Query().Get("error_description"))
	}
	answer, err := s.config.Exchange(oidc.ClientContext(ctx, newClient(http.DefaultTransport)), u.Query().Get("code"), oauth2.VerifierOption(s.verifier))
	if err != nil {
		return "", fmt.Errorf("the issuer has given no token: %w", err)
	}
	token, _ := answer.Extra("id_token").(string) // ParseToken refuses an empty one
	return token, nil
}
