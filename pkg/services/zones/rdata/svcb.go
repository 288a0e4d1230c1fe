package rdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/miekg/dns"
)

// parameters are those of SVCB and HTTPS records (RFC 9460), which text can have in any order.
var parameters = optional(field{
	what: "a parameter such as alpn=h2 or port=443", size: repeated(field{size: parameterSize}).size,
	parse: func(r *reader) ([]byte, bool) {
		var all [][]byte
		for r.more() {
			parameter, ok := parseParameter(r)
			if !ok {
				return nil, false
			}
			all = append(all, parameter)
		}
		slices.SortFunc(all, bytes.Compare)
		return slices.Concat(all...), true
	},
})

var numberedKey = regexp.MustCompile(`\bkey\d+\b`)

// parseParameter leaves the values of named keys to the library, which takes no number for those.
func parseParameter(r *reader) ([]byte, bool) {
	key, text, assigned := strings.Cut(r.bare(), "=")
	if assigned && text == "" && r.more() && r.words[r.next].Quoted && r.words[r.next].Attached {
		text = r.take().Text
	}
	value, ok := unescape(text)
	if digits, numbered := strings.CutPrefix(key, "key"); numbered || !ok {
		code, valid := number(digits, 2)
		return append(binary.BigEndian.AppendUint16(code, uint16(len(value))), value...), ok && valid
	}
	if key == "mandatory" {
		text = numberedKey.ReplaceAllStringFunc(text, func(numbered string) string {
			if code, ok := number(numbered[len("key"):], 2); ok {
				return keyOf(code).String()
			}
			return numbered
		})
	}
	rr, err := dns.NewRR(`. 0 IN SVCB 1 . ` + key + `="` + text + `"`)
	if err != nil {
		return nil, false
	}
	const before = 11 + 3 // the header, the priority and the target
	wire := make([]byte, dns.Len(rr)+1)
	end, err := dns.PackRR(rr, wire, 0, nil, false)
	if err != nil || end < before+4 {
		return nil, false
	}
	return wire[before:end], true
}

func parameterSize(data []byte, at int) int {
	if at+4 > len(data) {
		return -1
	}
	return 4 + int(binary.BigEndian.Uint16(data[at+2:]))
}

func keyOf(data []byte) dns.SVCBKey { return dns.SVCBKey(binary.BigEndian.Uint16(data)) }

func checkParameters(data []byte) error {
	var keys, needed []dns.SVCBKey
	for data = data[2+nameSize(data, 2):]; len(data) > 0; data = data[parameterSize(data, 0):] {
		key, value := keyOf(data), data[4:parameterSize(data, 0)]
		if len(keys) > 0 && key <= keys[len(keys)-1] {
			return errors.New("its parameters are repeated or out of order")
		} else if !validParameter(key, value) {
			return fmt.Errorf("the value of its parameter %s is not valid", key)
		}
		if keys = append(keys, key); key == dns.SVCB_MANDATORY {
			needed = listedKeys(value)
		} else if key == dns.SVCB_NO_DEFAULT_ALPN {
			needed = append(needed, dns.SVCB_ALPN)
		}
	}
	for _, key := range needed {
		if _, found := slices.BinarySearch(keys, key); !found {
			return fmt.Errorf("it lacks the parameter %s, which another calls for", key)
		}
	}
	return nil
}

func listedKeys(value []byte) (keys []dns.SVCBKey) {
	for ; len(value) >= 2; value = value[2:] {
		keys = append(keys, keyOf(value))
	}
	return keys
}

// The parts of a URI template (RFC 6570).
const (
	templateOpen     = `\{[+#./;?&]?`
	templateModifier = `(?:\*|:[1-9]\d{0,3})?`
	templateVariable = `\w+` + templateModifier
	templateClose    = `(?:,` + templateVariable + `)*\}`
	template         = `(?:[^{%]|%[[:xdigit:]]{2}|` + templateOpen + templateVariable + templateClose + `)*`
)

// dohPath is a template that has the variable dns (RFC 9461).
var dohPath = regexp.MustCompile(`^/` + template + templateOpen + `(?:` + templateVariable + `,)*dns` + templateModifier + templateClose + template + `$`)

func validParameter(key dns.SVCBKey, value []byte) bool {
	listOf := func(size int) bool { return len(value) > 0 && len(value)%size == 0 }
	switch key {
	case dns.SVCB_MANDATORY:
		keys := listedKeys(value)
		return listOf(2) && keys[0] != dns.SVCB_MANDATORY && slices.IsSorted(keys) && len(slices.Compact(keys)) == len(value)/2
	case dns.SVCB_ALPN:
		at := 0
		for at < len(value) && value[at] > 0 {
			at += stringSize(value, at)
		}
		return at > 0 && at == len(value)
	case dns.SVCB_NO_DEFAULT_ALPN, dns.SVCB_OHTTP:
		return len(value) == 0
	case dns.SVCB_PORT:
		return len(value) == 2
	case dns.SVCB_IPV4HINT:
		return listOf(4)
	case dns.SVCB_IPV6HINT:
		return listOf(16)
	case dns.SVCB_DOHPATH:
		return utf8.Valid(value) && dohPath.Match(value)
	default:
		return true
	}
}
