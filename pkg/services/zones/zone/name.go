package zone

import (
	"errors"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const maxWireName = 255

var errName = errors.New("a name has labels of 1 to 63 bytes, and 253 bytes in all")

// Key is a name in a form whose order as a string is the canonical order of
// RFC 4034: its labels from right to left, in lower case, each ended by a zero
// byte. So the names below a name are those that have its key as their prefix.
type Key string

// KeyOf returns the key of an absolute name.
func KeyOf(name string) (key Key, ok bool) {
	var wire [maxWireName]byte
	end, err := dns.PackDomainName(name, wire[:], 0, nil, false)
	if err != nil || end == 0 || end > len(wire) {
		return "", false
	}
	starts := make([]uint8, 0, maxWireName/2)
	for at := 0; wire[at] != 0; at += int(wire[at]) + 1 {
		starts = append(starts, uint8(at))
	}
	b := make([]byte, 0, 2*maxWireName)
	for _, start := range slices.Backward(starts) {
		at := int(start)
		for _, c := range wire[at+1 : at+1+int(wire[at])] {
			if c <= 1 {
				b = append(b, 1, c+1) // keeps the order, and the zero byte free
			} else {
				b = append(b, lower(c))
			}
		}
		b = append(b, 0)
	}
	return Key(b), true
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// Within reports whether k is domain, or lies below it.
func (k Key) Within(domain Key) bool { return strings.HasPrefix(string(k), string(domain)) }

// Below returns the ancestor of k, or k itself, that has one label more than
// domain. k must lie below domain.
func (k Key) Below(domain Key) Key {
	return k[:len(domain)+strings.IndexByte(string(k[len(domain):]), 0)+1]
}

// past sorts after k and all below it, and no later than any other name after k.
func (k Key) past() Key { return k[:len(k)-1] + "\x01" }

// Canonical returns the one spelling of an absolute name: in lower case, and with only the escapes that it needs.
func Canonical(name string) (string, error) {
	var wire [maxWireName]byte
	end, err := dns.PackDomainName(name, wire[:], 0, nil, false)
	if err != nil || end == 0 || end > len(wire) {
		return "", errName
	}
	for i, c := range wire[:end] {
		wire[i] = lower(c) // no length is as high as a letter
	}
	name, _, err = dns.UnpackDomainName(wire[:end], 0)
	return name, err
}
