package login_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/mudler/edgevpn/internal/lab"
)

// serveActions stands in for GitHub's token service. A job's bearer token is the name of its repository.
func (w *world) serveActions() (issued *atomic.Int32) {
	issued = new(atomic.Int32)
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))
	mux := http.NewServeMux()
	mux.HandleFunc("/.well-known/openid-configuration", func(out http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(out, `{"issuer":%q,"jwks_uri":"%[1]s/keys"}`, w.url)
	})
	mux.HandleFunc("/keys", func(out http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(out).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}})
	})
	mux.HandleFunc("/token", func(out http.ResponseWriter, r *http.Request) {
		issued.Add(1)
		claims := fmt.Appendf(nil, `{"iss":%q,"aud":%q,"iat":%d,"sub":"repo:%[4]s:ref:refs/heads/main","repository":%[4]q}`,
			w.url, r.FormValue("audience"), time.Now().Unix(), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		_, _ = fmt.Fprintf(out, `{"value":%q}`, must(must(signer.Sign(claims)).CompactSerialize()))
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: lab.Patience}
	listener := w.issuer.Listen("tcp", ":443")
	go func() { _ = server.ServeTLS(listener, w.certificate, w.key) }()
	w.t.Cleanup(func() { _ = server.Close() })
	return issued
}

func TestAJobJoinsOnItsOwnTokensAndVanishes(t *testing.T) {
	w := newWorld(t)
	issued := w.serveActions()
	w.apply(fmt.Sprintf(`login: {issuer: %q, lifetime: 10s, admit: {claims: {repository: "acme/*"}, tags: ci}}`, w.url))
	job := func(name, repository string) *lab.Daemon {
		d := w.daemon(name, w.admin.Token, "--login", "github", w.admin.Bootstrap())
		d.Env = append(d.Env, "ACTIONS_ID_TOKEN_REQUEST_URL="+w.url+"/token?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN="+repository)
		return d.Start()
	}
	stranger := job("stranger", "acme-other/app")
	stranger.WaitWarning("login-refused", lab.Patience)
	stranger.Stop()

	runner := job("runner", "acme/app")
	runner.Host.WaitPing(w.admin.IPv4(), lab.Patience)
	first := w.admin.CLI("members", "--json")
	w.Wait("a renewal", lab.Patience, func() bool { return issued.Load() > 2 && w.admin.CLI("members", "--json") != first })
	if members := w.admin.CLI("members"); !strings.Contains(members, runner.ID()) || !strings.Contains(members, " ci ") {
		t.Errorf("the members are:\n%s", members)
	}
	runner.Kill()
	w.Wait("the job to vanish", lab.Patience, func() bool {
		roster, err := w.admin.Request(http.MethodGet, "/api/entries", "")
		return err == nil && !strings.Contains(roster, runner.ID())
	})
	w.Wait("the job in the audit trail", lab.Patience, func() bool { return strings.Contains(w.admin.CLI("audit"), "leave") })
}
