package compat035

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

func TestAnswersAreAsRecorded(t *testing.T) {
	r := vectors.Signed(t)
	recorded, err := seal.At(vectors.Network(t), r.Time()).Open([]byte(r.ChallengeEnvelope))
	if err != nil {
		t.Fatal(err)
	}
	private, public, _ := peerguard.GenerateKey()
	key, err := peerguard.ParseAuth(`{"ecdsa":{"private_key":"` + private + `"}}`)
	if err != nil {
		t.Fatal(err)
	}
	// Ours and the recorded ones must both have exactly this form.
	unarmour := func(kind, text string) []byte {
		document, _ := base64.URLEncoding.DecodeString(text)
		block, _ := pem.Decode(document)
		if block == nil || base64.URLEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: block.Bytes})) != text {
			t.Fatalf("%s is no %s", text, kind)
		}
		return block.Bytes
	}
	digest := fmt.Appendf(nil, "%x", sha256.Sum256([]byte(r.ChallengeText)))
	for public, answer := range map[string]string{r.ChallengePublicKey: recorded.Annotations.Signature, public: sign(key, r.ChallengeText)} {
		parsed, err := x509.ParsePKIXPublicKey(unarmour("EC PUBLIC KEY", public))
		if key, ok := parsed.(*ecdsa.PublicKey); !ok || !ecdsa.VerifyASN1(key, digest, unarmour("SIGNATURE", answer)) {
			t.Errorf("%s does not verify: %v", answer, err)
		}
	}
}
