package rdata

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// The fields of keys, signatures and denials.
var (
	recordType = field{what: "a type of record", size: fixed(2), parse: func(r *reader) ([]byte, bool) {
		word := r.bare()
		if kind, ok := ParseType(word); ok {
			return binary.BigEndian.AppendUint16(nil, kind), true
		}
		return number(word, 2)
	}}
	date = field{what: "a time such as 20300131235959", size: fixed(4), parse: func(r *reader) ([]byte, bool) {
		word := r.bare()
		if seconds, err := dns.StringToTime(word); err == nil {
			return binary.BigEndian.AppendUint32(nil, seconds), true
		}
		return number(word, 4)
	}}
	salt = field{what: "a salt in hexadecimal, or -", size: stringSize, parse: func(r *reader) ([]byte, bool) {
		word := r.bare()
		if word == "-" {
			return []byte{0}, true
		}
		return decodeCounted(word, hex.DecodeString)
	}}
	nextHash = field{what: "a hash in base32", size: stringSize, parse: func(r *reader) ([]byte, bool) { return decodeCounted(r.bare(), decodeHash) }}

	typeList    = field{what: "a list of types", parse: parseTypeList, size: repeated(field{size: windowSize}).size}
	oldTypeList = optional(field{what: "a list of types from 1 to 127", parse: parseOldTypeList, size: oldTypeListSize})

	hostIdentity = field{what: "an algorithm, a tag in hexadecimal and a key in base64", parse: parseHostIdentity, size: hostIdentitySize}

	dsDigests = map[byte]int{dns.SHA1: 20, dns.SHA256: 32, dns.SHA384: 48}
)

func decodeHash(word string) ([]byte, error) {
	encoding, word := base32.HexEncoding.WithPadding(base32.NoPadding), strings.ToUpper(word)
	hash, err := encoding.DecodeString(word)
	if err == nil && encoding.EncodeToString(hash) != word {
		err = errors.New("bits are left over")
	}
	return hash, err
}

// CheckOwner reports why a record of this type cannot have that name.
func CheckOwner(kind uint16, owner string) error {
	if kind != dns.TypeNSEC3 {
		return nil
	}
	label, _, _ := strings.Cut(owner, ".")
	if _, err := decodeHash(label); err != nil {
		return errors.New("bad NSEC3 record: its name must start with a hash in base32")
	}
	return nil
}

func decodeCounted(word string, decode func(string) ([]byte, error)) ([]byte, bool) {
	decoded, err := decode(word)
	data, fits := counted(decoded)
	return data, err == nil && fits && word != ""
}

// parseWindows returns a bit for each type, by the high byte of its number (RFC 4034, section 4.1.2).
func parseWindows(r *reader) (windows map[byte][]byte, ok bool) {
	windows = map[byte][]byte{}
	for first := true; first || r.more(); first = false {
		kind, ok := recordType.parse(r)
		if !ok {
			return nil, false
		}
		bits, at := windows[kind[0]], int(kind[1]/8)
		bits = append(bits, make([]byte, max(at+1-len(bits), 0))...)
		bits[at] |= 0x80 >> (kind[1] % 8)
		windows[kind[0]] = bits
	}
	return windows, true
}

func parseTypeList(r *reader) (data []byte, ok bool) {
	windows, ok := parseWindows(r)
	for _, window := range slices.Sorted(maps.Keys(windows)) {
		data = append(append(data, window, byte(len(windows[window]))), windows[window]...)
	}
	return data, ok
}

func windowSize(data []byte, at int) int {
	size := 1 + stringSize(data, at+1)
	end := at + size
	if size < 3 || size > 2+32 || end > len(data) || data[end-1] == 0 || end < len(data) && data[end] <= data[at] {
		return -1
	}
	return size
}

func parseOldTypeList(r *reader) ([]byte, bool) {
	windows, ok := parseWindows(r)
	return windows[0], ok && len(windows) == 1 && windows[0] != nil
}

func oldTypeListSize(data []byte, at int) int {
	if len(data)-at > 16 || data[at]&0x80 != 0 || data[len(data)-1] == 0 {
		return -1
	}
	return len(data) - at
}

func parseHostIdentity(r *reader) ([]byte, bool) {
	algorithm, ok := u8.parse(r)
	if !ok {
		return nil, false
	}
	tag, ok := decodeCounted(r.bare(), hex.DecodeString)
	if !ok {
		return nil, false
	}
	key, err := base64.StdEncoding.DecodeString(r.bare())
	return slices.Concat(tag[:1], algorithm, binary.BigEndian.AppendUint16(nil, uint16(len(key))), tag[1:], key), err == nil && len(key) > 0
}

func hostIdentitySize(data []byte, _ int) int {
	if len(data) < 4 || data[0] == 0 || binary.BigEndian.Uint16(data[2:]) == 0 {
		return -1
	}
	return 4 + int(data[0]) + int(binary.BigEndian.Uint16(data[2:]))
}

// checkDigest is for data that ends in a digest, of which data[at], just before it, has the type.
func checkDigest(at int, sizes map[byte]int) func([]byte) error {
	return func(data []byte) error {
		if want, has := sizes[data[at]], len(data)-at-1; want != 0 && has != want {
			return fmt.Errorf("a digest of type %d has %d bytes, and this has %d", data[at], want, has)
		}
		return nil
	}
}

func checkZONEMD(data []byte) error {
	const header, leastDigest = 6, 12
	if len(data) < header+leastDigest {
		return fmt.Errorf("a digest has at least %d bytes", leastDigest)
	}
	return checkDigest(header-1, map[byte]int{1: 48, 2: 64})(data)
}

func checkKey(data []byte) error {
	if data[3] == dns.PRIVATEDNS && nameSize(data, 4) < 0 {
		return errors.New("a key of a private algorithm starts with that algorithm's name")
	}
	return nil
}

func checkKEY(data []byte) error {
	const noKey = 0xc0
	if keyless := data[0]&noKey == noKey; keyless != (len(data) == 4) {
		return errors.New("it needs a key, unless its two highest flags say that it has none")
	} else if keyless {
		return nil
	}
	return checkKey(data)
}

func checkRKEY(data []byte) error {
	if binary.BigEndian.Uint16(data) != 0 {
		return errors.New("its flags must be 0")
	}
	return checkKey(data)
}

func checkSignature(data []byte) error {
	const labelsAt, signerAt = 3, 18
	labels := 0
	for at := signerAt; data[at] != 0; at += 1 + int(data[at]) {
		labels++
	}
	if binary.BigEndian.Uint16(data) == 0 {
		return errors.New("it covers no type")
	} else if int(data[labelsAt]) < labels {
		return errors.New("it counts fewer labels than its signer's name has")
	}
	return nil
}

func checkNSEC3(data []byte) error {
	const saltAt, mostInALabel = 4, 39
	size := data[saltAt+stringSize(data, saltAt)]
	if size == 0 || size > mostInALabel || data[0] == dns.SHA1 && size != 20 {
		return fmt.Errorf("a hash of algorithm %d cannot have %d bytes", data[0], size)
	}
	return nil
}
