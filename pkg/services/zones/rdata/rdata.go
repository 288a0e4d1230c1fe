// Package rdata knows the fields of each type of record. It turns their text
// into the wire format, and tells whether other servers will take given bytes.
//
// miekg/dns does neither reliably: it drops and adds fields, takes data that
// ends early, and packs records for which a secondary refuses the whole zone.
package rdata

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/miekg/dns"
)

// Word is one word of a zone file, with its escapes and without its quotes.
type Word struct {
	Text     string
	Quoted   bool
	Attached bool // no space parts it from the word before
}

// field is one part of a record's data.
type field struct {
	what string // completes "... is not" and "it lacks"
	// parse takes the field's words, and returns its bytes. It is nil if only the generic form is read.
	parse func(*reader) (data []byte, ok bool)
	// size returns the length of the field that starts at data[at], or -1 if there is no valid one.
	size   func(data []byte, at int) int
	isName bool
}

// layout is the fields of a type, and any rule that concerns several.
type layout struct {
	fields []field
	rule   func(data []byte) error
}

// reader hands out the words of one record.
type reader struct {
	words  []Word
	next   int
	origin string
	data   []byte // of the fields before
}

func (r *reader) more() bool { return r.next < len(r.words) }

// take returns the next word, or an empty one past the end.
func (r *reader) take() (w Word) {
	if r.more() {
		w = r.words[r.next]
	}
	r.next++
	return w
}

// bare is take for a word that cannot have quotes. It returns "" for one that has.
func (r *reader) bare() string {
	if w := r.take(); !w.Quoted {
		return w.Text
	}
	return ""
}

// Parse returns the data that words stand for, in the type's own form or in the generic
// one of RFC 3597. With an error, at is the index of the word at fault, or past the last.
func Parse(kind uint16, words []Word, origin string) (data []byte, at int, err error) {
	fields := layouts[kind].fields
	r := &reader{words: words, origin: origin}
	if len(words) > 0 && words[0].Text == `\#` && !words[0].Quoted {
		fields, r.next = []field{generic}, 1
	} else if fields == nil || slices.ContainsFunc(fields, func(f field) bool { return f.parse == nil }) {
		return nil, 0, fmt.Errorf(`a record of type %s is read only in the generic form: write \#, the length, and the data in hexadecimal`, TypeName(kind))
	}
	for _, f := range fields {
		piece, ok := f.parse(r)
		switch {
		case ok:
			r.data = append(r.data, piece...)
		case r.next > len(words) || r.next == 0:
			return nil, len(words), fmt.Errorf("bad %s record: it lacks %s", TypeName(kind), f.what)
		default:
			return nil, r.next - 1, fmt.Errorf("bad %s record: %.80q is not %s", TypeName(kind), words[r.next-1].Text, f.what)
		}
	}
	if r.more() {
		return nil, r.next, fmt.Errorf("bad %s record: %.80q is one word too many", TypeName(kind), words[r.next].Text)
	}
	return r.data, len(words), Check(kind, r.data)
}

// Check reports why data is not that of a record of this type. Any will do for a type that is not known.
func Check(kind uint16, data []byte) error {
	if err := layouts[kind].check(data); err != nil {
		return fmt.Errorf("bad %s record: %w", TypeName(kind), err)
	}
	return nil
}

// Tolerated reports whether data is a record that Check refuses, as BIND does, and that clients can use all the
// same: a NAPTR record whose expression only looser libraries take, or an IPSECKEY record with no key.
// The first release stored those, and somebody may depend on them.
func Tolerated(kind uint16, data []byte) bool {
	fields := layouts[kind].fields
	switch kind {
	case dns.TypeNAPTR:
	case dns.TypeIPSECKEY:
		fields = fields[:len(fields)-1]
	default:
		return false
	}
	return layout{fields: fields}.check(data) == nil && Check(kind, data) != nil
}

func (l layout) check(data []byte) error {
	if len(data) > math.MaxUint16 {
		return fmt.Errorf("it is over %d bytes long", math.MaxUint16)
	}
	at := 0
	for _, f := range l.fields {
		size := f.size(data, at)
		if size < 0 || at+size > len(data) {
			return errors.New("it lacks " + f.what)
		}
		at += size
	}
	if at < len(data) && l.fields != nil {
		return errors.New("it has bytes after its last field")
	} else if l.rule == nil {
		return nil
	}
	return l.rule(data)
}

// Expand returns the data that starts at message[at] and ends with message, with
// its names written out where they point elsewhere. It leaves faults to Check.
func Expand(kind uint16, message []byte, at int) (data []byte) {
	received, start := message[at:], at
	for _, f := range layouts[kind].fields {
		size := f.size(received, at-start)
		if f.isName && size < 0 {
			name, end, err := dns.UnpackDomainName(message, at)
			if whole, ok := packName(name); err == nil && ok {
				data, at = append(data, whole...), end
				continue
			}
		}
		if size < 0 || at+size > len(message) {
			break
		}
		data, at = append(data, message[at:at+size]...), at+size
	}
	return append(data, message[at:]...)
}
