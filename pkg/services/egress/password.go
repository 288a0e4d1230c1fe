package egress

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
)

// Password is what a proxy asks its clients for, under any user name. The empty one admits every client.
type Password string

// MaxPassword is the length of the longest password that SOCKS5 carries.
const MaxPassword = 255

func (p Password) admits(given string) bool {
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(p))
	return p == "" || subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func (p Password) admitsHTTP(r *http.Request) bool {
	_, given, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	return p.admits(given)
}
