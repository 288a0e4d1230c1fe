package rdata

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
)

var (
	// relayType is two words of an AMTRELAY record in one byte (RFC 8777).
	relayType = field{what: "0 or 1, and then a type of relay from 0 to 3", size: fixed(1), parse: func(r *reader) ([]byte, bool) {
		discovery, ok := u8.parse(r)
		if !ok || discovery[0] > 1 {
			return nil, false
		}
		kind, ok := u8.parse(r)
		return []byte{discovery[0]<<7 | kind[0]}, ok && kind[0] <= 3
	}}
	prefixes = optional(repeated(field{what: "a prefix such as 1:192.0.2.0/24 or !2:2001:db8::/32", parse: parsePrefix, size: prefixSize}))
)

// gateway is a field whose form the bits of mask in the record's second byte give.
func gateway(mask byte) field {
	none := field{size: fixed(0), parse: func(r *reader) ([]byte, bool) { return nil, r.bare() == "." }}
	forms := []field{none, ipv4, ipv6, name}
	return field{
		what: "a gateway of the type given: . for 0, an IPv4 address for 1, an IPv6 address for 2 or a name for 3",
		parse: func(r *reader) ([]byte, bool) {
			if form := int(r.data[1] & mask); form < len(forms) {
				return forms[form].parse(r)
			}
			r.take()
			return nil, false
		},
		size: func(data []byte, at int) int {
			if form := int(data[1] & mask); form < len(forms) {
				return forms[form].size(data, at)
			}
			return len(data) - at // and so no key can follow
		},
	}
}

func parsePrefix(r *reader) ([]byte, bool) {
	word, negated := strings.CutPrefix(r.bare(), "!")
	family, text, _ := strings.Cut(word, ":")
	prefix, err := netip.ParsePrefix(text)
	if err != nil || family != map[bool]string{true: "1", false: "2"}[prefix.Addr().Is4()] {
		return nil, false
	}
	addr := bytes.TrimRight(prefix.Addr().AsSlice(), "\x00")
	data := append([]byte{0, family[0] - '0', byte(prefix.Bits()), byte(len(addr))}, addr...)
	if negated {
		data[3] |= 0x80
	}
	return data, true
}

func prefixSize(data []byte, at int) int {
	if data = data[at:]; len(data) < 4 {
		return -1
	}
	length, most := int(data[3]&0x7f), map[string]int{"\x00\x01": 4, "\x00\x02": 16}[string(data[:2])]
	if 4+length > len(data) || length > 0 && data[3+length] == 0 || most > 0 && (length > most || int(data[2]) > 8*most) {
		return -1
	}
	return 4 + length
}

func checkWKS(data []byte) error {
	if ports := data[5:]; len(ports) > 1<<16/8 || bytes.HasSuffix(ports, []byte{0}) {
		return errors.New("its map of ports is longer than it needs to be")
	}
	return nil
}

func checkATMA(data []byte) error {
	const e164 = 1
	if data[0] == e164 && slices.ContainsFunc(data[1:], func(c byte) bool { return c < '0' || c > '9' }) {
		return errors.New("an E.164 address has only digits")
	}
	return nil
}

// checkA6 wants the bits after the prefix, and the name of any prefix (RFC 2874).
func checkA6(data []byte) error {
	bits := int(data[0])
	end := 1 + 16 - bits/8
	if bits > 128 || end > len(data) || bits%8 > 0 && data[1]>>(8-bits%8) != 0 ||
		bits == 0 && end != len(data) || bits > 0 && nameSize(data, end) != len(data)-end || bits > 0 && end == len(data) {
		return errors.New("its address and name do not fit its prefix length")
	}
	return nil
}
