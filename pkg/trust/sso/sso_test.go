package sso

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func keyOf(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed))
}

func keySet(seed byte) []byte {
	return must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: keyOf(seed).Public()}}}))
}

func sign(claims string) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: keyOf(1)}, nil))
	return must(must(signer.Sign([]byte(`{"sub":"s","iat":1900000000,` + claims + "}"))).CompactSerialize())
}

func TestTokensAsIssuersWriteThem(t *testing.T) {
	const entra, keycloak = "https://login.microsoftonline.com/tenant/v2.0", "https://id.example.com/realms/acme"
	domain := []Rule{{Domains: []string{"example.com"}}}
	providers := map[string]Provider{
		"google":   {Issuer: Google, Client: "c", Admit: domain},
		"entra":    {Issuer: entra, Client: "c", UserClaim: "preferred_username", Admit: []Rule{{Groups: []string{"0f1e"}}}},
		"keycloak": {Issuer: keycloak, Client: "c", Admit: domain},
		"github":   {Issuer: GitHub, Admit: []Rule{{Claims: map[string][]string{"repository": {"acme/*"}, "ref_protected": {"true"}}}}},
	}
	const person = `"aud":"c","nonce":"B","email":"a@example.com","email_verified":true`
	for _, c := range []struct {
		name, provider, claims string
		admitted               bool
	}{
		{"a Workspace account", "google", person + `,"hd":"example.com"`, true},
		{"an issuer without its scheme", "google", person + `,"hd":"example.com","iss":"accounts.google.com"`, true},
		{"a private account under a work address", "google", person, false},
		{"a group's ID", "entra", `"aud":"c","nonce":"B","preferred_username":"a@example.com","groups":["x","0f1e"]`, true},
		{"too many groups to list", "entra", `"aud":"c","nonce":"B","preferred_username":"a@example.com","_claim_names":{"groups":"src1"}`, false},
		{"a verified address", "keycloak", person, true},
		{"an address that is not verified", "keycloak", person + `,"email_verified":false`, false},
		{"a domain that ends alike", "keycloak", person + `,"email":"a@notexample.com"`, false},
		{"a second @", "keycloak", person + `,"email":"a@example.com@example.org"`, false},
		{"another node's nonce", "keycloak", person + `,"nonce":"other"`, false},
		{"no nonce, as from the device flow", "keycloak", person + `,"nonce":null`, false},
		{"another client", "keycloak", person + `,"aud":"d"`, false},
		{"two audiences, for this client", "keycloak", person + `,"aud":["c","account"],"azp":"c"`, true},
		{"two audiences, for another", "keycloak", person + `,"aud":["c","d"],"azp":"d"`, false},
		{"another realm", "keycloak", person + `,"iss":"https://id.example.com/realms/other"`, false},
		{"a job", "github", `"aud":"B","repository":"acme/app","ref_protected":"true"`, true},
		{"a job with the default audience", "github", `"aud":"https://github.com/acme","nonce":"B","repository":"acme/app","ref_protected":true`, false},
		{"a token that others accept too", "github", `"aud":["B","api"],"repository":"acme/app","ref_protected":true`, false},
		{"a job that lacks a claim", "github", `"aud":"B","repository":"acme/app"`, false},
	} {
		p := providers[c.provider]
		if _, err := p.Judge(must(ParseToken(sign(fmt.Sprintf(`"iss":%q,%s`, p.Issuer, c.claims)))), "B"); (err == nil) != c.admitted {
			t.Errorf("%s, %s: %v", c.provider, c.name, err)
		}
	}
}

func TestOnlyTheIssuersKeySigns(t *testing.T) {
	text := sign(`"iss":"i"`)
	right, wrong := must(ParseKeys(keySet(1))), must(ParseKeys(keySet(2)))
	if token := must(ParseToken(text)); token.SignedBy(wrong) || !token.SignedBy(right) || token.SignedBy(wrong) {
		t.Error("the signature is misjudged")
	}
	parts := strings.Split(text, ".")
	for _, algorithm := range []string{"none", "HS256"} {
		if _, err := ParseToken(base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"alg":%q}`, algorithm)) + "." + parts[1] + "." + parts[2]); err == nil {
			t.Errorf("a token with the algorithm %s was read", algorithm)
		}
	}
	if _, err := ParseKeys([]byte(`{"keys":[{"kty":"oct","k":"c2VjcmV0"}]}`)); err == nil {
		t.Error("a shared secret was taken for an issuer's key")
	}
}

func TestNoRuleAdmitsStrangers(t *testing.T) {
	for _, claims := range []map[string][]string{nil, {"ref": {"refs/heads/main"}}, {"repository": {"acme*"}}, {"repository": {"*/app"}}, {"sub": {"repo:*"}}} {
		if (Provider{Issuer: GitHub}).CheckRule(Rule{Claims: claims}) == nil {
			t.Errorf("%v is allowed", claims)
		}
	}
}

func TestKeysComeOnlyInBoundsAndOverTLS(t *testing.T) {
	for path, works := range map[string]bool{"/keys": true, "/huge": false, "/plain": false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/keys":
				_, _ = w.Write(keySet(1))
			case "/huge":
				_, _ = w.Write(append(keySet(1), strings.Repeat(" ", maxAnswer)...))
			case "/plain":
				http.Redirect(w, r, "http://"+strings.Replace(r.Host, "127.0.0.1", "localhost", 1)+"/keys", http.StatusFound)
			default:
				_, _ = fmt.Fprintf(w, `{"issuer":"http://%s","jwks_uri":"http://%[1]s%s"}`, r.Host, path)
			}
		}))
		if _, err := FetchKeys(t.Context(), server.URL); (err == nil) != works {
			t.Errorf("%s: %v", path, err)
		}
		server.Close()
	}
}

func FuzzToken(f *testing.F) {
	f.Add(`"iss":"i","aud":["B"],"groups":[1,null],"repository":{"a":1}`)
	f.Fuzz(func(t *testing.T, claims string) {
		p := Provider{Issuer: "i", Admit: []Rule{{Claims: map[string][]string{"repository": {"acme/*"}}}}}
		if token, err := ParseToken(sign(claims)); err == nil {
			if _, err := p.Judge(token, "B"); err == nil && (token.string("aud") != "B" || token.Issuer != "i") {
				t.Errorf("%s is admitted", claims)
			}
		}
	})
}
