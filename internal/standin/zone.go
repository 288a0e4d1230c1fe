package standin

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

// hearChallenge puts a neighbour in the trust zone if an authorised key has signed its text.
func (n *Node) hearChallenge(from peer.ID, e envelope, text []byte) {
	signature, _ := e.Annotations["sigs"].(string)
	for _, authorised := range n.Block().Storage["trustzoneAuth"] {
		var encoded string
		_ = json.Unmarshal([]byte(authorised.Value), &encoded) // then it is no key
		parsed, _ := x509.ParsePKIXPublicKey(decodePEM(encoded, "EC PUBLIC KEY"))
		key, ok := parsed.(*ecdsa.PublicKey)
		if ok && ecdsa.VerifyASN1(key, fmt.Appendf(nil, "%x", sha256.Sum256(text)), decodePEM(signature, "SIGNATURE")) {
			n.Put("trustzone", from.String(), "")
		}
	}
}

func decodePEM(encoded, kind string) []byte {
	document, _ := base64.URLEncoding.DecodeString(encoded)
	if block, _ := pem.Decode(document); block != nil && block.Type == kind {
		return block.Bytes
	}
	return nil
}
