package api_test

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"testing"

	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

func TestOnlyAPublicKeyIsAuthorised(t *testing.T) {
	f := newFixture(t)
	private, public, err := peerguard.GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	const bucket = "/api/ledger/trustzoneAuth"
	const put = "PUT " + bucket + "/ecdsa_1"
	for value, reason := range map[string]string{
		private: "private key", public[:len(public)-20]: "garbled", public[:60] + public[64:]: "garbled", "PUBLIC_KEY": "garbled",
	} {
		f.want(put+"/"+value, "", http.StatusBadRequest, reason)
		f.want(put, strconv.Quote(value), http.StatusBadRequest, reason)
	}
	f.want(put, `{}`, http.StatusBadRequest, "garbled")
	f.want("PUT "+bucket+"/laptop/"+public, "", http.StatusBadRequest, "ecdsa_laptop")
	f.want("GET "+bucket, "", http.StatusOK, "null")

	for _, value := range []string{public, " " + public + "\r\n", base64.URLEncoding.EncodeToString([]byte(strconv.Quote(public)))} {
		f.want(put, strconv.Quote(value), http.StatusOK, "Announcing")
	}
}

func TestAMistypedPeerIDIsNotListed(t *testing.T) {
	f := newFixture(t)
	const bucket, unknown = "/api/ledger/trustzone", "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	id := f.other.ID().String()
	slip := id[:30] + map[bool]string{true: "b", false: "a"}[id[30] == 'a'] + id[31:]
	for key, reason := range map[string]string{
		"laptop": "not a peer ID", id[:51]: "not a peer ID", id + "a": "not a peer ID", id + "%20": "not a peer ID", slip: "mistyped " + id,
	} {
		f.want("PUT "+bucket+"/"+key+"/ok", "", http.StatusBadRequest, reason)
	}
	f.want("GET "+bucket, "", http.StatusOK, "null")
	for _, key := range []string{id, unknown} {
		f.want("PUT "+bucket+"/"+key+"/ok", "", http.StatusOK, "Announcing")
	}
}
