// Package utils makes the secrets of a token. Its names are those of EdgeVPN 0.35.
package utils

import "crypto/rand"

// RandStringRunes returns n letters and digits that nobody can guess. Each carries almost 6 bits.
func RandStringRunes(n int) string {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	var text []byte
	for len(text) < n {
		var random [1]byte
		_, _ = rand.Read(random[:]) // it never fails
		// Drawing again, where a remainder would do, keeps all characters equally likely.
		if i := int(random[0] % 64); i < len(alphabet) {
			text = append(text, alphabet[i])
		}
	}
	return string(text)
}
