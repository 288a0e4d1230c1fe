package peerguard

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
)

// LegacyAnswer signs a challenge of EdgeVPN 0.35, or returns "" without a key.
// Anyone who hears such an answer can repeat it, so we give them and take none.
func (z *Zone) LegacyAnswer(challenge string) string {
	if z.config.Key == nil {
		return ""
	}
	signature, _ := ecdsa.SignASN1(rand.Reader, z.config.Key, legacyDigest(challenge)) // fails only for a key that could not have been parsed
	return armour("SIGNATURE", signature)
}

// legacyDigest is the hash's 64 characters, not the 32 bytes that they spell.
func legacyDigest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return hex.AppendEncode(nil, sum[:])
}
