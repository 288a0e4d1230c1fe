package zonefile

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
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
	if _, plain := rr.(*dns.A); plain {
		return printed(rr)
	}
	data, _ := zone.Pack(rr) // zone.Unpack has done that before
	if own := ownForm(rr, data); own != "" && !strings.ContainsFunc(own, func(r rune) bool { return r < ' ' || r > '~' }) {
		words, err := scanLine(own)
		if again, _, fault := rdata.Parse(rr.Header().Rrtype, words, "."); err == nil && fault == nil && bytes.Equal(again, data) {
			return own
		}
	}
	return strings.TrimSpace(fmt.Sprintf(`\# %d %x`, len(data), data))
}

// ownForm returns data as people write it, as far as the library can tell.
func ownForm(rr dns.RR, data []byte) string {
	switch rr.Header().Rrtype {
	case dns.TypeUINFO, dns.TypeUID, dns.TypeGID:
		return "" // no standard gives them a form, and other servers read none
	case dns.TypeCERT:
		if name := dns.AlgorithmToString[data[4]]; strings.Contains(name, "-") { // which BIND spells otherwise
			return strings.Replace(printed(rr), name, fmt.Sprint(data[4]), 1)
		}
	case dns.TypeISDN:
		if int(data[0]) == len(data)-1 { // it has no subaddress, which the library's type cannot express
			return printed(unpackAs(dns.TypeTXT, data))
		}
	case dns.TypeAMTRELAY:
		const discovery = 0x80 // with which the library finds no relay
		if relay, ok := unpackAs(dns.TypeAMTRELAY, slices.Concat(data[:1], []byte{data[1] &^ discovery}, data[2:])).(*dns.AMTRELAY); ok {
			relay.GatewayType = data[1]
			return printed(relay)
		}
	}
	return printed(rr)
}

// unpackAs takes data that is valid for the type.
func unpackAs(kind uint16, data []byte) dns.RR {
	rr, _ := zone.Unpack(".", kind, 0, data)
	return rr
}

// printed returns the data in the library's words.
func printed(rr dns.RR) string {
	const headerFields = 4
	if fields := strings.SplitN(rr.String(), "\t", headerFields+1); len(fields) > headerFields {
		return strings.TrimSpace(fields[headerFields])
	}
	return ""
}
