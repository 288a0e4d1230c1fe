package egress

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"

	"github.com/mudler/edgevpn/internal/secret"
)

// Password is what a proxy asks its clients for, under any user name. The empty one admits every client.
type Password string

// MaxPassword is the length of the longest password that SOCKS5 carries.
const MaxPassword = 255

// Check refuses a password that is too short or too long, by the name of its setting.
func (p Password) Check(setting string) error {
	if len(p) > MaxPassword {
		return fmt.Errorf("%s is too long for SOCKS5: give at most %d characters", setting, MaxPassword)
	}
	return secret.Check(setting, string(p))
}

func (p Password) admits(given string) bool {
	got, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(p))
	return p == "" || subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

func (p Password) admitsHTTP(r *http.Request) bool {
	_, given, _ := (&http.Request{Header: http.Header{"Authorization": r.Header["Proxy-Authorization"]}}).BasicAuth()
	return p.admits(given)
}
