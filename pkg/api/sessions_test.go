package api

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func (s *sessions) accepts(key string) bool {
	return s.has(&http.Request{Header: http.Header{"Authorization": {"Bearer " + key}}})
}

func TestALinkOpensOneSession(t *testing.T) {
	var s sessions
	if _, err := s.redeem(""); err == nil || s.accepts("") {
		t.Error("nothing passes for a secret")
	}
	replaced, link := s.newLink(), s.newLink()
	if _, err := s.redeem(replaced); err == nil || s.accepts(link) {
		t.Error("an earlier link still works, or a link passes for a session's key")
	}
	key, err := s.redeem(link)
	if err != nil || !s.accepts(key) {
		t.Fatalf("the link opens no session: %v", err)
	}
	for _, secret := range []string{link, key, ""} {
		if _, err := s.redeem(secret); err == nil {
			t.Errorf("%q opens a second session", secret)
		}
	}
}

func TestLinksAndSessionsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sessions
		var keys []string
		for range maxSessions + 1 {
			key, _ := s.redeem(s.newLink())
			keys = append(keys, key)
		}
		if s.accepts(keys[0]) || !s.accepts(keys[1]) {
			t.Error("one session too many does not end exactly the oldest")
		}
		link := s.newLink()
		time.Sleep(LinkLifetime)
		if _, err := s.redeem(link); err == nil || !s.accepts(keys[1]) {
			t.Error("the link has not expired, or the session has")
		}
		time.Sleep(sessionLifetime - LinkLifetime)
		if s.accepts(keys[maxSessions]) {
			t.Error("the session has not expired")
		}
	})
}
