package api

import (
	"crypto/ecdsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

// checkTrustKey refuses an entry for PeerGuard that would authorise nobody. The
// ledger cannot, because EdgeVPN 0.35 leaves that bucket open. No error quotes
// the value, which may be the private key.
func checkTrustKey(label string, value blockchain.Data) error {
	if !strings.Contains(label, "ecdsa") {
		return errors.New(`PeerGuard reads only the labels that contain "ecdsa": give one such as ecdsa_laptop`)
	}
	const fix = ": give the whole public key that `edgevpn peergater ecdsa-genkey` printed"
	if block := armoured([]byte(value)); block != nil {
		if strings.Contains(block.Type, "PRIVATE") {
			return errors.New("that is a private key, which every member could then read" + fix)
		}
		key, _ := x509.ParsePKIXPublicKey(block.Bytes)
		if _, ok := key.(*ecdsa.PublicKey); ok {
			return nil
		}
	}
	return errors.New("the key is cut off or garbled" + fix)
}

// armoured returns the PEM block that a JSON string holds in base64, or nil. The client's Put wraps one twice.
func armoured(value []byte) *pem.Block {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return nil
	}
	document, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if block, _ := pem.Decode(document); block != nil {
		return block
	}
	return armoured(document)
}
