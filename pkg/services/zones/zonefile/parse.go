// Package zonefile reads and writes records as text: whole zone files (RFC 1035,
// section 5), and the names, types and data that people type.
package zonefile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const (
	// MaxSize bounds a file, in bytes, and again what its $GENERATE lines make.
	MaxSize = 64 << 20
	// MaxRecords bounds a file's records, those of $GENERATE included.
	MaxRecords = 500_000
	// DefaultTTL is that of a record for which nothing gives one.
	DefaultTTL = 300
)

// Record is a record in its normal form, and the line on which it ends.
type Record struct {
	dns.RR
	Line int
}

// AtLine names the line in an error.
func AtLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

// parser is what the entries so far mean for the next.
type parser struct {
	zone, origin string
	owner        string // of the last record

	ttl         *uint32 // from $TTL, or else from the last record that stated one
	byDirective bool
	minimum     uint32 // the SOA's, which was the default before there was $TTL

	generated int // bytes
	records   []Record
}

// Parse reads a file with the records of the zone at origin. It opens no other file.
func Parse(file []byte, origin string) (_ []Record, err error) {
	if file, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), file); err != nil {
		return nil, err
	}
	p := &parser{zone: origin, origin: origin, minimum: DefaultTTL}
	var e entry
	number, first := 0, 0
	for line := range strings.SplitSeq(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(file)), "\n") {
		if number++; e.depth == 0 {
			e, first = entry{words: e.words[:0], lines: e.lines[:0]}, number
		}
		if err := e.scan(line, number); err != nil {
			return nil, AtLine(number, err)
		} else if e.depth > 0 || len(e.words) == 0 {
			continue
		}
		if at, err := p.take(e, number); err != nil {
			return nil, AtLine(e.lines[min(at, len(e.lines)-1)], err)
		}
	}
	if e.depth > 0 {
		return nil, AtLine(first, errOpenParenthesis)
	}
	return p.records, nil
}

// take reads the entry that ends on a line. With an error, at is the index of the word at fault.
func (p *parser) take(e entry, line int) (at int, err error) {
	switch first := e.words[0]; {
	case e.indented && p.owner == "":
		return 0, errors.New("the first record needs a name at the start of its line")
	case e.indented:
		return p.record(p.owner, e.words, line)
	case strings.HasPrefix(first.Text, "$") && !first.Quoted:
		return 0, p.directive(strings.ToUpper(first.Text), e, line)
	}
	if p.owner, err = p.name(e.words[0].Text); err != nil {
		return 0, err
	}
	at, err = p.record(p.owner, e.words[1:], line)
	return at + 1, err
}

func (p *parser) name(word string) (string, error) {
	name, ok := rdata.Absolute(word, p.origin)
	if !ok {
		return "", fmt.Errorf("%.80q is no name", word)
	}
	return Within(name, p.zone)
}

func (p *parser) directive(name string, e entry, line int) error {
	switch args := e.words[1:]; {
	case name == "$INCLUDE":
		return errors.New("$INCLUDE is not followed: put that file's text here, or flatten the zone with named-compilezone")
	case name == "$GENERATE" && e.lines[0] != line:
		return errors.New("$GENERATE must stand on one line")
	case name == "$GENERATE":
		return p.generate(args, line)
	case name != "$TTL" && name != "$ORIGIN":
		return fmt.Errorf("%.40q is no directive: there are $ORIGIN, $TTL and $GENERATE", name)
	case len(args) != 1:
		return fmt.Errorf("%s takes one word", name)
	case name == "$TTL":
		ttl, err := parseTTL(args[0].Text)
		p.ttl, p.byDirective = &ttl, true
		return err
	}
	origin, ok := rdata.Absolute(e.words[1].Text, p.origin)
	if _, err := zone.Canonical(origin); err != nil || !ok {
		return fmt.Errorf("%.80q is no name", e.words[1].Text)
	}
	p.origin = origin
	return checkASCII(origin)
}

func parseTTL(word string) (uint32, error) {
	ttl, err := ParseTTL(word)
	if err != nil {
		return 0, fmt.Errorf("the TTL %w", err)
	}
	return ttl, nil
}

// record reads what follows a name: any TTL and class, in either order, then the type and the data.
func (p *parser) record(name string, words []rdata.Word, line int) (at int, err error) {
	if len(p.records) == MaxRecords {
		return 0, fmt.Errorf("a file can have at most %d records", MaxRecords)
	}
	stated, kind, at, err := readHeader(words)
	if err != nil {
		return at, err
	}
	rr, fault, err := readData(name, kind, 0, words[at+1:], p.origin)
	if err != nil {
		return at + 1 + fault, err
	}
	if soa, isSOA := rr.(*dns.SOA); isSOA {
		p.minimum = min(soa.Minttl, maxTTL)
	}
	if stated != nil && !p.byDirective {
		p.ttl = stated
	}
	rr.Header().Ttl = *cmp.Or(stated, p.ttl, &p.minimum)
	p.records = append(p.records, Record{rr, line})
	return 0, nil
}

// readHeader returns any TTL, and the type with the index of its word.
func readHeader(words []rdata.Word) (ttl *uint32, kind uint16, at int, err error) {
	classed := false
	for at, w := range words {
		upper := strings.ToUpper(w.Text)
		_, isClass := dns.StringToClass[upper]
		switch {
		case w.Quoted:
			return nil, 0, at, fmt.Errorf("the record needs a type, such as TXT, before %.40q", w.Text)
		case !classed && (upper == "IN" || upper == "CLASS1"):
			classed = true
		case !classed && (isClass || strings.HasPrefix(upper, "CLASS")):
			return nil, 0, at, fmt.Errorf("the class is %.20s, and zones hold only IN", upper)
		case ttl == nil && strings.IndexAny(upper, "-0123456789") == 0 && strings.Count(upper, ".") < 2:
			ttl = new(uint32)
			if *ttl, err = parseTTL(w.Text); err != nil {
				return nil, 0, at, err
			}
		default:
			kind, err = ParseType(w.Text)
			return ttl, kind, at, err
		}
	}
	return nil, 0, len(words), errors.New("the record needs a type and data after its name")
}

// readData returns a record in its normal form. With an error, at is the index of the word at fault.
func readData(name string, kind uint16, ttl uint32, words []rdata.Word, origin string) (rr dns.RR, at int, err error) {
	if at, err := checkPasted(words); err != nil {
		return nil, at, err
	}
	data, at, err := rdata.Parse(kind, words, origin)
	if err == nil {
		rr, err = zone.Unpack(name, kind, ttl, data)
	}
	return rr, at, err
}
