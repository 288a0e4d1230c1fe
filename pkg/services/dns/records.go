package dns

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
)

// ttl is short because a name ends with its owner's lease, wherever it is cached.
const ttl = 5

// publishable lists the record types that a member may publish. None of them
// can hand other names over to a server, as NS and DNAME would.
func publishable() []string {
	return []string{"A", "AAAA", "CAA", "CNAME", "HTTPS", "MX", "NAPTR", "PTR", "SRV", "SSHFP", "SVCB", "TLSA", "TXT", "URI"}
}

// Records are the data of one name as people write it: zone-file text by the
// name of its type, with a line for each record of that type.
type Records = types.Records

// IsType reports whether word names a record type, in any letter case.
func IsType(word string) bool { return dns.StringToType[strings.ToUpper(word)] != dns.TypeNone }

// ParseName returns the one spelling of a name or wildcard that is its key in
// the ledger. A name without dots is one below protocol.Domain.
//
// It also takes the regular expressions of EdgeVPN 0.35 that stand for exactly
// one name or wildcard, such as `^web\.example\.$` and `.*\.apps\.example`.
func ParseName(given string) (string, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(given), "^"), "$")
	name = strings.ReplaceAll(name, `\.`, ".")
	if strings.HasPrefix(name, ".*") || strings.HasPrefix(name, ".+") {
		name = "*" + name[2:]
	}
	name = strings.Map(protocol.LowerASCII, name)
	if name != "" && name != "*" && !strings.Contains(name, ".") {
		name += "." + protocol.Domain
	}
	name = strings.TrimSuffix(name, ".")
	if err := protocol.CheckDNSKey(name); err != nil {
		return "", fmt.Errorf("%.80q is not a name or a wildcard: %w%s", given, err, text.Hint(given))
	}
	return name, nil
}

// ParseDomain returns a domain in lower case and without outer dots.
func ParseDomain(text string) (string, error) {
	domain := strings.Map(protocol.LowerASCII, strings.Trim(strings.TrimSpace(text), "."))
	return domain, protocol.CheckDNSKey("x." + domain)
}

// encodeRecords checks the records and returns them as the ledger holds them.
func encodeRecords(r Records) (protocol.DNSRecords, error) {
	encoded := protocol.DNSRecords{}
	for _, given := range slices.Sorted(maps.Keys(r)) {
		name := strings.ToUpper(strings.TrimSpace(given))
		if !slices.Contains(publishable(), name) {
			return nil, fmt.Errorf("records of type %.20q cannot be published: use one of %s", given, strings.Join(publishable(), ", "))
		}
		kind := dns.StringToType[name]
		for line := range strings.SplitSeq(strings.TrimSpace(r[given]), "\n") {
			line, err := portable(kind, strings.TrimSpace(line))
			if err != nil {
				return nil, err
			}
			encoded[kind] = strings.TrimPrefix(encoded[kind]+"\n"+line, "\n")
		}
	}
	if len(encoded) == 0 {
		return nil, errors.New("there are no records: give at least one, such as type A with an address")
	}
	if alias, ok := encoded[dns.TypeCNAME]; ok && (len(encoded) > 1 || strings.Contains(alias, "\n")) {
		return nil, errors.New("a CNAME must be its name's only record")
	}
	return encoded, nil
}

// portable reads one record's data as a zone would. It returns the text from which
// the resolvers of every release read the same: the line itself, if that will do.
func portable(kind uint16, line string) (string, error) {
	if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
		return "", fmt.Errorf("%.80q is not the data of a record of type %s: %w", line, dns.Type(kind), errControl)
	}
	meant, err := zonefile.ParseData(".", kind, ttl, []string{line}, ".")
	if err != nil {
		return "", err
	}
	want, _ := zone.Pack(meant[0]) // it comes from those bytes
	forms := []string{line, zonefile.Data(meant[0]), fmt.Sprintf(`\# %d %x`, len(want), want)}
	if kind == dns.TypeTXT && line[0] != '"' {
		// Unquoted, a zone file would split it at spaces and drop all after a semicolon.
		forms[0] = `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(line) + `"`
	}
	for _, form := range forms {
		if rr, err := parseRecord(kind, form); err == nil {
			if got, _ := zone.Pack(rr); bytes.Equal(got, want) {
				return form, nil
			}
		}
	}
	return "", fmt.Errorf("this %s record would not reach other members unchanged: put it in a zone, with `edgevpn zone record add`", dns.Type(kind))
}

var errControl = errors.New(`write control characters as \DDD`)

// decodeRecords is the reverse of encode. It checks nothing.
func decodeRecords(encoded protocol.DNSRecords) Records {
	r := Records{}
	for kind, data := range encoded {
		r[dns.Type(kind).String()] = data
	}
	return r
}

// parseRecords returns the records that are valid, by type and without names.
func parseRecords(r Records) (rrs []dns.RR) {
	for _, name := range publishable() {
		for line := range strings.Lines(r[name]) {
			if rr, err := parseRecord(dns.StringToType[name], strings.TrimSpace(line)); err == nil {
				rrs = append(rrs, rr)
			}
		}
	}
	return rrs
}

func parseRecord(kind uint16, data string) (dns.RR, error) {
	if !utf8.ValidString(data) || strings.ContainsFunc(data, unicode.IsControl) {
		return nil, errControl
	}
	rr, err := dns.NewRR(fmt.Sprintf(". %d IN %s %s", ttl, dns.Type(kind), data))
	if err != nil {
		// The position that follows is in our line, and would mislead.
		reason, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "dns: "), ": \"")
		return nil, errors.New(reason)
	}
	// The parser takes missing data for a deletion, and leaves some faults to
	// the packer. Such a record would spoil every answer that it is part of.
	blank := dns.TypeToRR[kind]()
	*blank.Header() = *rr.Header()
	if dns.IsDuplicate(rr, blank) {
		return nil, errors.New("it is empty")
	}
	packed, err := zone.Pack(rr)
	if err == nil {
		_, err = zone.Unpack(".", kind, ttl, packed)
	}
	return rr, err
}
