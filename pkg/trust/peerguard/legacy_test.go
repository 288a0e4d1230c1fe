package peerguard

import (
	"testing"

	"github.com/mudler/edgevpn/internal/compat035/seal"
	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestLegacyAnswersAreAsRecorded(t *testing.T) {
	r := vectors.Signed(t)
	recorded, err := seal.At(vectors.Network(t), r.Time()).Open([]byte(r.ChallengeEnvelope))
	if err != nil {
		t.Fatal(err)
	}
	private, public, _ := GenerateKey()
	key, err := ParseAuth(`{"ecdsa":{"private_key":"` + private + `"}}`)
	if err != nil {
		t.Fatal(err)
	}
	ours := New(Config{Key: key}, protocol.NetworkID{}, "", nil).LegacyAnswer(r.ChallengeText)
	for public, answer := range map[string]string{r.ChallengePublicKey: recorded.Annotations.Signature, public: ours} {
		if !publicKey(unarmour(public).Bytes).verifies(legacyDigest(r.ChallengeText), unarmour(answer).Bytes) {
			t.Errorf("%s does not verify", answer)
		}
		if armour("EC PUBLIC KEY", unarmour(public).Bytes) != public || armour("SIGNATURE", unarmour(answer).Bytes) != answer {
			t.Errorf("we would not write %s and %s so", public, answer)
		}
	}
}
