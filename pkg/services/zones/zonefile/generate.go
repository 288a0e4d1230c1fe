package zonefile

import (
	"bytes"
	"errors"
	"regexp"

	"github.com/miekg/dns"
)

// generateLine has, as its parts, all before the data; the TTL, if there is one; and the rest.
var generateLine = regexp.MustCompile(`(?is)^(\$GENERATE\s+\S+\s+\S+\s+(?:IN\s+)?(\d\S*\s+)?(?:IN\s+)?\S+\s+)(.*)$`)

var quotedData = regexp.MustCompile(`^"((?:[^"\\]|\\.)*)"\s*$`)

func isDirective(line []byte, name string) bool {
	return len(line) >= len(name) && bytes.EqualFold(line[:len(name)], []byte(name))
}

// plainGenerate takes a $GENERATE line without its comment. In BIND, data of several words stands in quotes, which are no part of it.
func plainGenerate(line []byte) ([]byte, error) {
	if parts := generateLine.FindSubmatch(line); parts != nil {
		if data := quotedData.FindSubmatch(parts[3]); data != nil {
			line = append(bytes.Clone(parts[1]), bytes.ReplaceAll(data[1], []byte(`\"`), []byte(`"`))...)
		}
	}
	if bytes.Count(line, []byte("(")) > bytes.Count(line, []byte(")")) {
		return nil, errors.New("$GENERATE must stand on one line")
	}
	return uncommented(line)
}

// lifetimes gives records the TTL that the parser does not: it knows nothing of
// the SOA's minimum, and gives generated records an hour whatever the file says.
type lifetimes struct {
	parser  *dns.ZoneParser
	minimum uint32 // the SOA's, which was the default before there was $TTL
	last    uint32 // that a record stated, or unsetTTL
}

func newLifetimes(parser *dns.ZoneParser) *lifetimes {
	parser.SetDefaultTTL(unsetTTL)
	return &lifetimes{parser: parser, minimum: DefaultTTL, last: unsetTTL}
}

// mend takes each record in turn, as it comes from the parser.
func (l *lifetimes) mend(rr dns.RR, in *lineReader) {
	h := rr.Header()
	switch {
	case in.generating && !in.generatesTTL && in.hasDefault:
		h.Ttl = in.defaultTTL
	case in.generating && !in.generatesTTL:
		h.Ttl = l.last
	case in.generating && !in.hasDefault:
		l.parser.SetDefaultTTL(h.Ttl)
	}
	if soa, isSOA := rr.(*dns.SOA); isSOA {
		l.minimum = soa.Minttl
	}
	if l.last = h.Ttl; h.Ttl == unsetTTL {
		h.Ttl = l.minimum
	}
}
