package zonefile

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

func checkASCII(name string) error {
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
func ParseName(text, origin string) (string, error) {
	switch text = strings.TrimSpace(text); {
	case text == "@":
		return origin, nil
	case text == "" || strings.ContainsAny(text, " \t"):
		return "", fmt.Errorf("%.80q is no name: give one such as www, or @ for the zone itself", text)
	case dns.IsFqdn(text) || dns.IsSubDomain(origin, text+"."):
		return Within(dns.Fqdn(text), origin)
	}
	return Within(text+"."+origin, origin)
}

// ParseType reads a type's name, or its number as in TYPE65280.
func ParseType(text string) (uint16, error) {
	name := strings.ToUpper(strings.TrimSpace(text))
	kind := dns.StringToType[name]
	if digits, numbered := strings.CutPrefix(name, "TYPE"); numbered {
		if number, err := strconv.ParseUint(digits, 10, 16); err == nil {
			kind = uint16(number)
		}
	}
	if zone.IsMeta(kind) {
		return 0, fmt.Errorf("%.40q is no type of record: give one such as A, AAAA, CNAME, MX, SRV or TXT", text)
	}
	return kind, nil
}

// ParseData reads one record from each text, or else one from all of them, as
// when a shell has split `10 mail`. TXT data that does not start with a quote is literal.
func ParseData(name string, kind uint16, ttl uint32, texts []string, origin string) (records []dns.RR, err error) {
	for i, text := range texts {
		rr, err := parseData(name, kind, ttl, text, origin)
		if err == nil {
			records = append(records, rr)
			continue
		}
		if i == 0 && len(texts) > 1 && !strings.Contains(text, " ") {
			text = strings.Join(texts, " ")
			if rr, err = parseData(name, kind, ttl, text, origin); err == nil {
				return []dns.RR{rr}, nil
			}
		}
		return nil, fmt.Errorf("%.80q is not the data of a record of type %s: %w", text, dns.Type(kind), err)
	}
	return records, nil
}

func parseData(name string, kind uint16, ttl uint32, text, origin string) (dns.RR, error) {
	if text = strings.TrimSpace(text); strings.ContainsAny(text, "\r\n") {
		return nil, errors.New("it has more than one line")
	}
	if (kind == dns.TypeTXT || kind == dns.TypeSPF) && text != "" && text[0] != '"' {
		text = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
	}
	rr, err := parseLine(fmt.Sprintf("@ %d IN TYPE%d %s\n", ttl, kind, text), origin)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(strings.ToLower(zone.Target(rr)), "."+origin+origin) && !dns.IsFqdn(text) {
		return nil, fmt.Errorf("it would lead to %s: end a whole name with a dot", zone.Target(rr))
	}
	rr.Header().Name = name
	return admit(rr, origin)
}

func parseLine(line, origin string) (dns.RR, error) {
	parser := dns.NewZoneParser(strings.NewReader(line), origin, "")
	if rr, ok := parser.Next(); ok {
		return rr, nil
	} else if parser.Err() == nil {
		return nil, errors.New("it is empty")
	}
	_, err := explain(parser.Err())
	return nil, err
}

var ttlText = regexp.MustCompile(`^(?i)(\d{1,10}[wdhms])*\d{0,10}$`)

// ParseTTL reads seconds, or a time as zone files have it, such as 5m, 1h30m or 2d.
func ParseTTL(text string) (uint32, error) {
	if text = strings.TrimSpace(text); text != "" && ttlText.MatchString(text) {
		if rr, err := parseLine(". "+text+" TXT probe\n", "."); err == nil && rr.Header().Ttl <= math.MaxInt32 {
			return rr.Header().Ttl, nil
		}
	}
	return 0, fmt.Errorf("%.40q is not valid: give seconds, or a time such as 5m, 1h or 2d", text)
}
