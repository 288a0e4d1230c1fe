package zonefile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// Write writes a zone file with a line for each record, and every name whole.
func Write(w io.Writer, origin string, records iter.Seq[dns.RR]) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "$ORIGIN %s\n", origin)
	for rr := range records {
		h := rr.Header()
		name := strings.ReplaceAll(h.Name, "$", `\$`) // or it could pass for a directive
		if _, err := fmt.Fprintf(out, "%s\t%d\tIN\t%s\t%s\n", name, h.Ttl, dns.Type(h.Rrtype), Data(rr)); err != nil {
			return err
		}
	}
	return out.Flush()
}

// Data returns a record's data as printable ASCII that reads back as the same
// bytes. Where the type's own form would not, it has that of RFC 3597.
func Data(rr dns.RR) string {
	const headerFields = 4
	var text string
	if fields := strings.SplitN(rr.String(), "\t", headerFields+1); len(fields) > headerFields {
		text = strings.TrimSpace(fields[headerFields])
	}
	if _, plain := rr.(*dns.A); plain {
		return text
	}
	data, _ := zone.Pack(rr) // zone.Unpack has done that before
	if text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		if read, err := parseLine(fmt.Sprintf(". 0 IN TYPE%d %s\n", rr.Header().Rrtype, text), "."); err == nil {
			if again, err := zone.Pack(read); err == nil && bytes.Equal(again, data) {
				return text
			}
		}
	}
	return strings.TrimSpace(fmt.Sprintf(`\# %d %x`, len(data), data))
}
