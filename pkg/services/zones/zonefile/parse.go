// Package zonefile reads and writes records as text: whole zone files (RFC 1035,
// section 5), and the names, types and data that people type.
package zonefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/miekg/dns"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

const (
	// MaxSize bounds a file, in bytes.
	MaxSize = 64 << 20
	// MaxRecords bounds a file's records, those of $GENERATE included.
	MaxRecords = 500_000
	// DefaultTTL is that of a record for which nothing gives one.
	DefaultTTL = 300

	unsetTTL = math.MaxUint32
)

// Record is a record in its normal form, and the line on which it ends.
type Record struct {
	dns.RR
	Line int
}

// AtLine names the line in an error.
func AtLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

// Parse reads a file with the records of the zone at origin. It opens no other file.
func Parse(text []byte, origin string) (records []Record, err error) {
	if text, _, err = transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), text); err != nil {
		return nil, err
	}
	in := new(lineReader)
	if in.text, err = doubleSpace(text); err != nil {
		return nil, err
	}
	parser := dns.NewZoneParser(in, origin, "")
	ttls := newLifetimes(parser)
	for rr, ok := parser.Next(); ok; rr, ok = parser.Next() {
		if len(records) == MaxRecords {
			return nil, AtLine(in.line(), fmt.Errorf("a file can have at most %d records", MaxRecords))
		}
		ttls.mend(rr, in)
		if rr, err = admit(rr, origin); err != nil {
			return nil, AtLine(in.line(), err)
		}
		records = append(records, Record{rr, in.line()})
	}
	if parser.Err() == nil {
		return records, nil
	}
	line, err := explain(parser.Err())
	if line == 0 || in.generating {
		line = in.lines
	}
	return nil, AtLine(singleSpaced(line), err)
}

// doubleSpace puts an empty line after each line, because the parser reads one
// line too far after an IPSECKEY record.
func doubleSpace(text []byte) ([]byte, error) {
	spaced, number := make([]byte, 0, len(text)+len(text)/8), 0
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	for line := range bytes.Lines(text) {
		number++
		content, err := uncommented(bytes.TrimSuffix(line, []byte("\n")))
		if err == nil && isDirective(line, "$GENERATE") {
			line, err = plainGenerate(content)
		}
		if err != nil {
			return nil, AtLine(number, err)
		}
		spaced = append(append(spaced, bytes.TrimSuffix(line, []byte("\n"))...), "\n\n"...)
	}
	return spaced, nil
}

// uncommented returns a line up to its comment. It finds what the parser would misread: a quote that is left
// open swallows the records that follow, and an invisible character becomes part of a name.
func uncommented(line []byte) ([]byte, error) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == ';':
			return line[:i], nil
		case c < ' ' && c != '\t', bytes.HasPrefix(line[i:], []byte("\u00a0")):
			hidden, _ := utf8.DecodeRune(line[i:])
			return nil, fmt.Errorf("it has the invisible character %U: delete that, or type a plain space", hidden)
		}
	}
	if quoted {
		return nil, errors.New("a quote is not closed")
	}
	return line, nil
}

func singleSpaced(line int) int { return (line + 1) / 2 }

// admit checks what the parser lets through, and returns the record's normal form.
func admit(rr dns.RR, origin string) (dns.RR, error) {
	h := rr.Header()
	switch {
	case h.Name == "":
		return nil, errors.New("the first record needs a name at the start of its line")
	case h.Class != dns.ClassINET:
		return nil, fmt.Errorf("the class is %s, and zones hold only IN", dns.Class(h.Class))
	case isBlank(rr):
		return nil, fmt.Errorf("a record of type %s needs data", dns.Type(h.Rrtype))
	}
	if err := checkASCII(zone.Target(rr)); err != nil {
		return nil, err
	}
	if _, err := Within(h.Name, origin); err != nil {
		return nil, err
	}
	return zone.Normal(rr)
}

// isBlank finds the record without data that the parser allows at the end of its input.
func isBlank(rr dns.RR) bool {
	kind := rr.Header().Rrtype
	blank, known := dns.TypeToRR[kind]
	if !known || kind == dns.TypeAPL || kind == dns.TypeNULL {
		return false
	}
	zero := blank()
	*zero.Header() = *rr.Header()
	return dns.IsDuplicate(rr, zero)
}

var parserError = regexp.MustCompile(`(?s)^dns: (.*) at line: (\d+):\d+$`)

// explain splits one of the parser's errors into its line, or 0, and its cause.
func explain(err error) (line int, cause error) {
	match := parserError.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, err
	}
	line, _ = strconv.Atoi(match[2])
	if strings.HasPrefix(match[1], "$INCLUDE") {
		return line, errors.New("$INCLUDE is not followed: put that file's text here, or flatten the zone with named-compilezone")
	}
	return line, fmt.Errorf("%.200s", match[1])
}

// lineReader knows the line of the last byte that was read. The parser reads
// byte by byte if it can, and tells the line only in its own errors.
type lineReader struct {
	text        []byte
	read, lines int

	generating   bool // the line is a $GENERATE, whose records the parser numbers by themselves
	generatesTTL bool // and it gives them a TTL
	hasDefault   bool // there has been a $TTL
	defaultTTL   uint32
}

func (r *lineReader) line() int { return singleSpaced(r.lines) }

func (r *lineReader) begin(line []byte) {
	r.lines++
	if r.generating = isDirective(line, "$GENERATE"); r.generating {
		parts := generateLine.FindSubmatch(line)
		r.generatesTTL = parts != nil && parts[2] != nil
	} else if isDirective(line, "$TTL") {
		if rr, err := parseLine(string(line)+"\n. TXT probe\n", "."); err == nil { // if not, the parser is about to say why
			r.hasDefault, r.defaultTTL = true, rr.Header().Ttl
		}
	}
}

func (r *lineReader) ReadByte() (byte, error) {
	if r.read == len(r.text) {
		return 0, io.EOF
	}
	if r.read == 0 || r.text[r.read-1] == '\n' {
		line, _, _ := bytes.Cut(r.text[r.read:], []byte("\n"))
		r.begin(line)
	}
	r.read++
	return r.text[r.read-1], nil
}

func (r *lineReader) Read(p []byte) (n int, err error) {
	for ; n < len(p); n++ {
		if p[n], err = r.ReadByte(); err != nil {
			break
		}
	}
	return n, err
}
