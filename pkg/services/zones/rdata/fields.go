package rdata

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/miekg/dns"
)

const maxString, maxLabel, maxName = 255, 63, 255

// The fields that many types have.
var (
	u8, u16, u32 = mnemonic[uint8](1, nil), mnemonic[uint8](2, nil), mnemonic[uint8](4, nil)
	period       = field{what: "a time such as 3600 or 1h", size: fixed(4), parse: func(r *reader) ([]byte, bool) {
		seconds, ok := ParsePeriod(r.bare())
		return binary.BigEndian.AppendUint32(nil, seconds), ok
	}}
	ipv4 = field{what: "an IPv4 address", size: fixed(4), parse: func(r *reader) ([]byte, bool) { return address(r.bare(), 4) }}
	ipv6 = field{what: "an IPv6 address", size: fixed(16), parse: func(r *reader) ([]byte, bool) { return address(r.bare(), 16) }}

	name  = field{what: "a name in ASCII, with international labels in their xn-- form", parse: parseName, size: nameSize, isName: true}
	names = optional(repeated(name))

	oneString   = field{what: "a string of up to 255 bytes", parse: parseString, size: stringSize}
	manyStrings = repeated(field{what: `text, in which a backslash comes before a character or before 000 to 255`, parse: parseLongText, size: stringSize})

	hexadecimal = field{what: "data in pairs of hexadecimal digits", parse: encoded(hex.DecodeString), size: rest(1)}
	base64Text  = field{what: "data in whole base64", parse: encoded(base64.StdEncoding.DecodeString), size: rest(1)}
	generic     = field{what: "the data in hexadecimal, after its length in bytes", parse: func(r *reader) ([]byte, bool) {
		length, ok := number(r.bare(), 2)
		if !ok {
			return nil, false
		}
		data, ok := optional(hexadecimal).parse(r)
		return data, ok && len(data) == int(binary.BigEndian.Uint16(length))
	}}

	algorithm   = mnemonic(1, algorithms())
	digestType  = mnemonic(1, map[string]uint8{"SHA-1": 1, "SHA1": 1, "SHA-256": 2, "SHA256": 2, "GOST": 3, "SHA-384": 4, "SHA384": 4})
	keyProtocol = mnemonic(1, map[string]uint8{"NONE": 0, "TLS": 1, "EMAIL": 2, "DNSSEC": 3, "IPSEC": 4, "ALL": 255})
)

// algorithms has the registry's names, and BIND's.
func algorithms() map[string]uint8 {
	all := map[string]uint8{"NSEC3DSA": 6, "NSEC3RSASHA1": 7, "ECCGOST": 12, "ECDSA256": 13, "ECDSA384": 14}
	maps.Copy(all, dns.StringToAlgorithm)
	return all
}

func fixed(size int) func([]byte, int) int { return func([]byte, int) int { return size } }

// rest is the size of a field that runs to the end.
func rest(least int) func([]byte, int) int {
	return func(data []byte, at int) int { return max(len(data)-at, least) }
}

// opaque is a last field that is read only in the generic form.
func opaque(least int) field { return field{what: "data", size: rest(least)} }

// optional makes a last field one that may be left out.
func optional(f field) field {
	return field{
		what: f.what,
		parse: func(r *reader) ([]byte, bool) {
			if !r.more() {
				return nil, true
			}
			return f.parse(r)
		},
		size: func(data []byte, at int) int {
			if at == len(data) {
				return 0
			}
			return f.size(data, at)
		},
	}
}

// repeated is f, and as many more of it as there are.
func repeated(f field) field {
	return field{
		what: f.what,
		parse: func(r *reader) (data []byte, ok bool) {
			for data, ok = f.parse(r); ok && r.more(); {
				var next []byte
				next, ok = f.parse(r)
				data = append(data, next...)
			}
			return data, ok
		},
		size: func(data []byte, at int) int {
			for end := at; ; {
				size := f.size(data, end)
				if size < 0 {
					return -1
				} else if end += size; end >= len(data) {
					return end - at
				}
			}
		},
	}
}

// number returns a decimal number in that many bytes.
func number(word string, size int) ([]byte, bool) {
	n, err := strconv.ParseUint(word, 10, 8*size)
	return binary.BigEndian.AppendUint64(nil, n)[8-size:], err == nil
}

// mnemonic is a number of that many bytes, for which any of names can stand.
func mnemonic[T uint8 | uint16](size int, names map[string]T) field {
	what := fmt.Sprint("a number up to ", uint64(1)<<(8*size)-1)
	if names != nil {
		what += ", or the name of one"
	}
	return field{what: what, size: fixed(size), parse: func(r *reader) ([]byte, bool) {
		word := r.bare()
		if n, named := names[strings.ToUpper(word)]; named {
			word = fmt.Sprint(n)
		}
		return number(word, size)
	}}
}

// ParsePeriod reads seconds, or a time such as 5m, 1h30m or 2d.
func ParsePeriod(word string) (seconds uint32, ok bool) {
	var total uint64
	for ok = word != ""; ok && word != ""; {
		digits := len(word) - len(strings.TrimLeft(word, "0123456789"))
		count, err := strconv.ParseUint(word[:digits], 10, 32)
		unit := 0
		if word = word[digits:]; word != "" {
			unit, word = strings.IndexByte("sSmMhHdDwW", word[0]), word[1:]
		}
		total += count * [...]uint64{1, 60, 60 * 60, 24 * 60 * 60, 7 * 24 * 60 * 60}[max(unit, 0)/2]
		ok = err == nil && unit >= 0 && total <= math.MaxUint32
	}
	return uint32(total), ok
}

func address(word string, size int) ([]byte, bool) {
	addr, err := netip.ParseAddr(word)
	return addr.AsSlice(), err == nil && addr.Zone() == "" && addr.BitLen() == 8*size
}

// Absolute returns the name that a word stands for in a zone file.
func Absolute(word, origin string) (name string, ok bool) {
	_, ok = unescape(word)
	switch {
	case word == "@":
		return origin, true
	case dns.IsFqdn(word):
		return word, ok
	}
	return word + "." + strings.TrimPrefix(origin, "."), ok && word != ""
}

func parseName(r *reader) ([]byte, bool) {
	word := r.bare()
	name, ok := Absolute(word, r.origin)
	if !ok || strings.ContainsFunc(word, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return nil, false
	}
	return packName(name)
}

func packName(name string) ([]byte, bool) {
	wire := make([]byte, min(len(name)+1, maxName))
	end, err := dns.PackDomainName(name, wire, 0, nil, false)
	if err != nil || end == 0 || end > len(wire) {
		return nil, false
	}
	return wire[:end], true
}

func nameSize(data []byte, at int) int {
	for end := at; end < len(data) && end-at < maxName && data[end] <= maxLabel; end += 1 + int(data[end]) {
		if data[end] == 0 {
			return end + 1 - at
		}
	}
	return -1
}

// unescape reads \X and \DDD.
func unescape(word string) (text []byte, ok bool) {
	for {
		plain, after, escaped := strings.Cut(word, `\`)
		text = append(text, plain...)
		switch {
		case !escaped || after == "":
			return text, !escaped
		case after[0] < '0' || after[0] > '9':
			text, word = append(text, after[0]), after[1:]
			continue
		}
		code, ok := number(after[:min(len(after), 3)], 1)
		if !ok || len(after) < 3 {
			return nil, false
		}
		text, word = append(text, code...), after[3:]
	}
}

func parseText(r *reader) ([]byte, bool) {
	present := r.more()
	text, ok := unescape(r.take().Text)
	return text, ok && present
}

// counted puts the length before text.
func counted(text []byte) ([]byte, bool) {
	return append([]byte{byte(len(text))}, text...), len(text) <= maxString
}

func parseString(r *reader) ([]byte, bool) {
	text, ok := parseText(r)
	data, fits := counted(text)
	return data, ok && fits
}

// parseLongText splits what one string cannot hold, such as a key for DKIM.
func parseLongText(r *reader) (data []byte, ok bool) {
	text, ok := parseText(r)
	if len(text) == 0 {
		return []byte{0}, ok
	}
	for piece := range slices.Chunk(text, maxString) {
		data = append(append(data, byte(len(piece))), piece...)
	}
	return data, ok
}

func stringSize(data []byte, at int) int {
	if at >= len(data) {
		return -1
	}
	return 1 + int(data[at])
}

// matching is a string of one pattern.
func matching(what, pattern string) field {
	valid := regexp.MustCompile(pattern)
	return field{what: what, parse: parseString, size: func(data []byte, at int) int {
		if size := stringSize(data, at); size > 0 && at+size <= len(data) && valid.Match(data[at+1:at+size]) {
			return size
		}
		return -1
	}}
}

// longString is a last field of text that has no length of its own.
func longString(least int) field { return field{what: "a string", parse: parseText, size: rest(least)} }

// encoded reads all the words that are left as one.
func encoded(decode func(string) ([]byte, error)) func(*reader) ([]byte, bool) {
	return func(r *reader) ([]byte, bool) {
		var text strings.Builder
		for first := true; first || r.more(); first = false {
			word := r.bare()
			if word == "" {
				return nil, false
			}
			text.WriteString(word)
		}
		data, err := decode(text.String())
		return data, err == nil
	}
}

// hexGroups is count groups of size bytes each.
func hexGroups(count, size int, separator string) field {
	what := fmt.Sprintf("%d groups of hexadecimal digits with %q between them", count, separator)
	return field{what: what, size: fixed(count * size), parse: func(r *reader) (data []byte, _ bool) {
		for group := range strings.SplitSeq(r.bare(), separator) {
			n, err := strconv.ParseUint(group, 16, 8*size)
			if err != nil || len(group) > 2*size {
				return nil, false
			}
			data = append(data, binary.BigEndian.AppendUint64(nil, n)[8-size:]...)
		}
		return data, len(data) == count*size
	}}
}
