package zonefile

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// maxTTL is that of RFC 2181, section 8.
const maxTTL = math.MaxInt32

func checkASCII(name string) error {
	if hint := text.Hint(name); hint != "" {
		return fmt.Errorf("%.80q is no name%s", name, hint)
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return fmt.Errorf("the name %.80q is not ASCII: write international labels in their xn-- form", name)
	}
	return nil
}

// Within returns the canonical form of an absolute name, if it lies in the zone.
func Within(name, origin string) (string, error) {
	if err := checkASCII(name); err != nil {
		return "", err
	}
	canonical, err := zone.Canonical(name)
	if err != nil {
		return "", fmt.Errorf("%.80q is no name: %w", name, err)
	}
	if !dns.IsSubDomain(origin, canonical) {
		return "", fmt.Errorf("%q is outside the zone %s", canonical, origin)
	}
	return canonical, nil
}

// ParseName reads "@", a name relative to origin, or a whole one with or without its final dot.
func ParseName(given, origin string) (string, error) {
	switch given = strings.TrimSpace(given); {
	case given == "@":
		return origin, nil
	case given == "" || strings.ContainsAny(given, " \t"):
		return "", fmt.Errorf("%.80q is no name: give one such as www, or @ for the zone itself", given)
	case dns.IsFqdn(given) || dns.IsSubDomain(origin, given+"."):
		return Within(dns.Fqdn(given), origin)
	}
	return Within(given+"."+origin, origin)
}

// ParseType reads a type's name, or its number as in TYPE65280.
func ParseType(given string) (uint16, error) {
	kind, known := rdata.ParseType(strings.TrimSpace(given))
	if !known {
		return 0, fmt.Errorf("%.40q is no type of record that is known here: give one such as A, AAAA, CNAME, MX, SRV or TXT, or a number as in TYPE65280%s",
			given, text.Hint(given))
	} else if zone.IsMeta(kind) {
		return 0, fmt.Errorf("%.40q is no type of record that a zone can hold: give one such as A, AAAA, CNAME, MX, SRV or TXT", given)
	}
	return kind, nil
}

// ParseData reads one record from each of given, or else one from all of them, as when a shell has
// split `10 mail`, or text in curly quotes. TXT data that does not start with a quote is literal.
func ParseData(name string, kind uint16, ttl uint32, given []string, origin string) (records []dns.RR, err error) {
	for i, data := range given {
		rr, err := parseData(name, kind, ttl, data, origin)
		if err == nil {
			records = append(records, rr)
			continue
		}
		if i == 0 && len(given) > 1 && !strings.Contains(data, " ") && !isLiteral(kind, data) {
			data = strings.Join(given, " ")
			if rr, err = parseData(name, kind, ttl, data, origin); err == nil {
				return []dns.RR{rr}, nil
			}
		}
		return nil, fmt.Errorf("%.80q is not the data of a record of type %s: %w", data, dns.Type(kind), err)
	}
	return records, nil
}

func isLiteral(kind uint16, data string) bool {
	typed := strings.TrimSpace(text.Retype(data))
	quoted := strings.HasPrefix(typed, `"`) || strings.HasPrefix(typed, "'") && !strings.HasPrefix(data, "'")
	return (kind == dns.TypeTXT || kind == dns.TypeSPF) && data != "" && !quoted
}

func parseData(name string, kind uint16, ttl uint32, data, origin string) (dns.RR, error) {
	if data = strings.TrimSpace(data); strings.ContainsAny(data, "\r\n") {
		return nil, errors.New("it has more than one line")
	}
	if isLiteral(kind, data) {
		data = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(data) + `"`
	}
	words, err := scanLine(data)
	if err != nil {
		return nil, err
	}
	rr, _, err := readData(name, kind, ttl, words, origin)
	if err == nil && strings.HasSuffix(strings.ToLower(zone.Target(rr)), "."+origin+origin) && !dns.IsFqdn(data) {
		return nil, fmt.Errorf("it would lead to %s: end a whole name with a dot", zone.Target(rr))
	}
	return rr, err
}

// ParseTTL reads seconds, or a time as zone files have it, such as 5m, 1h30m or 2d.
func ParseTTL(given string) (uint32, error) {
	if ttl, ok := rdata.ParsePeriod(strings.TrimSpace(given)); ok && ttl <= maxTTL {
		return ttl, nil
	}
	return 0, fmt.Errorf("%.40q is not valid: give seconds up to %d, or a time such as 5m, 1h or 2d%s", given, maxTTL, text.Hint(given))
}
