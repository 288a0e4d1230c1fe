package public

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/acme"

	"github.com/mudler/edgevpn/pkg/services/certs/pki"
)

const (
	requestTimeout = 30 * time.Second
	orderTimeout   = propagationTimeout + 4*time.Minute
	maxRetries     = 6
)

func newClient(directory string) *acme.Client {
	return &acme.Client{
		DirectoryURL: directory, UserAgent: "edgevpn", HTTPClient: &http.Client{Timeout: requestTimeout},
		// The library would go on for ever, and so hide the authority's reason.
		RetryBackoff: func(n int, _ *http.Request, answer *http.Response) time.Duration {
			if n > maxRetries || answer.StatusCode == http.StatusTooManyRequests {
				return 0
			}
			return 50 * time.Millisecond << n
		},
	}
}

// order gets a certificate, with a new key.
func (s *Service) order(ctx context.Context, name, directory string) (kept, error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	zone, err := s.zoneOf(name)
	if err != nil {
		return kept{}, err
	}
	client, err := s.signIn(ctx, directory)
	if err != nil {
		return kept{}, err
	}
	order, err := client.AuthorizeOrder(ctx, acme.DomainIDs(name))
	if err != nil {
		return kept{}, err
	}
	for _, url := range order.AuthzURLs {
		if err := s.authorize(ctx, client, url, zone, name); err != nil {
			return kept{}, err
		}
	}
	if order, err = client.WaitOrder(ctx, order.URI); err != nil {
		return kept{}, err
	}
	return finalize(ctx, client, order, name)
}

// signIn returns a client that has an account. It makes one only under the terms to which the user has agreed.
func (s *Service) signIn(ctx context.Context, directory string) (*acme.Client, error) {
	a, key, err := s.account(directory)
	if err != nil {
		return nil, err
	}
	client := newClient(directory)
	client.Key = key
	found, err := client.Discover(ctx)
	if err != nil {
		return nil, err
	}
	known, err := client.GetReg(ctx, "")
	if err == nil {
		client.KID = acme.KeyID(known.URI)
		return client, nil
	}
	if !errors.Is(err, acme.ErrNoAccount) {
		return nil, err
	} else if found.Terms != "" && found.Terms != a.Terms {
		return nil, fmt.Errorf("the authority has new terms, at %.200q, to which nobody has agreed", found.Terms)
	}
	var wanted acme.Account
	if a.Email != "" {
		wanted.Contact = []string{"mailto:" + a.Email}
	}
	_, err = client.Register(ctx, &wanted, acme.AcceptTOS)
	return client, err
}

// account returns the one at a directory, and its key, which it makes and stores the first time.
func (s *Service) account(directory string) (a account, key *ecdsa.PrivateKey, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a = s.stored.Accounts[directory]
	if key, err = x509.ParseECPrivateKey(a.Key); err == nil {
		return a, key, nil
	}
	if key, err = pki.NewKey(); err == nil {
		a.Key, err = x509.MarshalECPrivateKey(key)
	}
	if err == nil {
		err = s.changeLocked(func(next *stored) { next.Accounts[directory] = a })
	}
	return a, key, err
}

func (s *Service) authorize(ctx context.Context, client *acme.Client, url, zone, name string) error {
	authorization, err := client.GetAuthorization(ctx, url)
	if err != nil || authorization.Status == acme.StatusValid {
		return err
	}
	i := slices.IndexFunc(authorization.Challenges, func(c *acme.Challenge) bool { return c.Type == "dns-01" })
	if i < 0 {
		return errors.New("the authority does not offer the DNS-01 challenge")
	}
	challenge := authorization.Challenges[i]
	text, err := client.DNS01ChallengeRecord(challenge.Token)
	if err != nil {
		return err
	}
	defer s.withdraw()
	if err := s.publish(ctx, proof{zone, "_acme-challenge." + strings.TrimPrefix(name, "*.") + ".", text}); err != nil {
		return err
	}
	if _, err = client.Accept(ctx, challenge); err == nil {
		_, err = client.WaitAuthorization(ctx, url)
	}
	if _, refused := errors.AsType[*acme.AuthorizationError](err); refused {
		return fmt.Errorf("check that %s is delegated to a member that runs with --zone-listen, since the authority says: %w", zone, err)
	}
	return err
}

func finalize(ctx context.Context, client *acme.Client, order *acme.Order, name string) (kept, error) {
	key, err := pki.NewKey()
	if err != nil {
		return kept{}, err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{name}}, key)
	if err != nil {
		return kept{}, err
	}
	chain, _, err := client.CreateCertFromOrder(ctx, order, request, true)
	if err != nil {
		return kept{}, err
	}
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return kept{}, err
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret})
	for _, der := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	fresh := kept{Directory: client.DirectoryURL, Issuer: client.DirectoryURL, PEM: string(text)}
	if err := fresh.parse(); err != nil {
		return kept{}, fmt.Errorf("the authority's certificate is of no use: %w", err)
	} else if !slices.Contains(fresh.certificate.Leaf.DNSNames, name) || fresh.lifetime() < time.Minute {
		return kept{}, errors.New("the authority's certificate is for another name, or lasts no time")
	}
	return fresh, nil
}
