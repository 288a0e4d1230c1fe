package api

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// LinkLifetime is how long a link to the dashboard waits to be opened.
	LinkLifetime = 5 * time.Minute

	sessionLifetime = 12 * time.Hour
	maxSessions     = 16 // beyond which the oldest ends
)

var errLinkSpent = errors.New("this link has been used, or has expired: press Enter where `edgevpn dashboard` runs to get another")

// pass is a secret that holds for a time. Only its hash is kept, so comparing gives nothing away.
type pass struct {
	hash  [sha256.Size]byte
	until time.Time
}

func newPass(lifetime time.Duration) (_ pass, secret string) {
	secret = rand.Text()
	// By the wall clock, since the monotonic one stands still while a laptop sleeps.
	return pass{sha256.Sum256([]byte(secret)), time.Now().Add(lifetime).Round(0)}, secret
}

func (p pass) matches(secret string) bool {
	return p.hash == sha256.Sum256([]byte(secret)) && time.Now().Before(p.until)
}

// sessions are the browser tabs that may act, and the one link that can add another.
type sessions struct {
	mu   sync.Mutex
	link pass
	open []pass
}

// newLink returns a link's secret, in place of any earlier one.
func (s *sessions) newLink() (secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.link, secret = newPass(LinkLifetime)
	return secret
}

// redeem spends the link, and returns a new session's key.
func (s *sessions) redeem(link string) (key string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.link.matches(link) {
		return "", errLinkSpent
	}
	session, key := newPass(sessionLifetime)
	s.link, s.open = pass{}, append(s.open[max(len(s.open)+1-maxSessions, 0):], session)
	return key, nil
}

// has reports whether r carries a session's key. That is never in a cookie, which a
// browser would also send to every other port of localhost, and on behalf of other pages.
func (s *sessions) has(r *http.Request) bool {
	key, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.open, func(p pass) bool { return p.matches(key) })
}
