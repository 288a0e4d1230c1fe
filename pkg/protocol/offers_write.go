package protocol

import (
	"encoding/base64"
	"encoding/json"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
)

// Entries travel and are stored by the hundred thousand, and encoding/json would
// cost a third of what checking their signatures does. These functions write the very same bytes.

// marshalOffers returns the JSON of a message that consists of offers, or nil for any other.
func marshalOffers(m Sync) []byte {
	switch push, answer := m.Push, m.Answer; {
	case push != nil && m == Sync{Push: push} && len(push.Offers) > 0:
		b := strconv.AppendUint(append(roomFor(push.Offers), `{"push":{"id":`...), push.ID, 10)
		return append(appendOffers(b, push.Offers), "}}"...)
	case answer != nil && m == Sync{Answer: answer} && len(answer.Offers) > 0 && len(answer.Vector)+len(answer.Branches) == 0:
		b := strconv.AppendUint(append(roomFor(answer.Offers), `{"answer":{"id":`...), answer.ID, 10)
		b = appendOffers(appendHash(append(b, `,"root":`...), answer.Root), answer.Offers)
		if answer.More {
			b = append(b, `,"more":true`...)
		}
		if !answer.Last.IsZero() {
			b = appendHash(append(b, `,"last":`...), answer.Last)
		}
		return append(b, "}}"...)
	}
	return nil
}

// roomFor returns a buffer that the usual offers do not outgrow.
func roomFor(offers []Offer) []byte {
	const frame, fields, stamp = 160, 288, 160
	size := frame
	for i := range offers {
		o := &offers[i]
		if size += fields + len(o.Bucket) + len(o.Key) + len(o.Value)*5/4; o.Stamp != nil {
			size += stamp
		}
	}
	return make([]byte, 0, size)
}

func appendOffers(b []byte, offers []Offer) []byte {
	b = append(b, `,"offers":[`...)
	for i := range offers {
		o := &offers[i]
		if b = AppendEvent(append(b, '{'), &o.Entry, o.Stamp); o.Hint != "" {
			b = appendString(append(b, `,"word":`...), string(o.Hint))
		}
		if o.Correction {
			b = append(b, `,"correction":true`...)
		}
		b = append(b, "},"...)
	}
	return append(b[:len(b)-1], ']')
}

// AppendEvent appends the JSON members of an entry and of its stamp, which may be nil, without the braces around them.
func AppendEvent(b []byte, e *Entry, stamp *Stamp) []byte {
	b = appendString(append(b, `"bucket":`...), e.Bucket)
	if b = appendString(append(b, `,"key":`...), e.Key); e.Value != "" {
		b = appendString(append(b, `,"value":`...), string(e.Value))
	}
	b = appendID(append(b, `,"owner":`...), e.Owner)
	b = strconv.AppendUint(append(b, `,"version":`...), e.Version, 10)
	if b = strconv.AppendInt(append(b, `,"updated_at":`...), e.UpdatedAt, 10); e.Deleted {
		b = append(b, `,"deleted":true`...)
	}
	if len(e.Sig) > 0 {
		b = appendBytes(append(b, `,"sig":`...), e.Sig)
	}
	if stamp == nil {
		return b
	}
	b = strconv.AppendUint(append(b, `,"stamp":{"epoch":`...), stamp.Epoch, 10)
	if b = strconv.AppendUint(append(b, `,"seq":`...), stamp.Seq, 10); len(stamp.Vector) > 0 {
		b = append(b, `,"vector":[`...)
		for _, seen := range stamp.Vector {
			b = appendID(append(b, `{"writer":`...), seen.Writer)
			b = append(strconv.AppendUint(append(b, `,"version":`...), seen.Version, 10), "},"...)
		}
		b[len(b)-1] = ']'
	}
	return append(appendBytes(append(b, `,"sig":`...), stamp.Sig), '}')
}

func appendID(b []byte, id peer.ID) []byte {
	return append(append(append(b, '"'), base58.Encode([]byte(id))...), '"')
}

func appendHash(b []byte, h Hash) []byte {
	text, _ := h.MarshalText() // it cannot fail
	return append(append(append(b, '"'), text...), '"')
}

func appendBytes(b, data []byte) []byte {
	if data == nil {
		return append(b, "null"...)
	}
	return append(base64.StdEncoding.AppendEncode(append(b, '"'), data), '"')
}

// plain has the bytes that stand for themselves in a string of encoding/json's.
var plain = func() (is [256]bool) {
	for c := ' '; c <= '~'; c++ {
		is[c] = c != '"' && c != '\\' && c != '<' && c != '>' && c != '&'
	}
	return is
}()

func appendString(b []byte, s string) []byte {
	quoted, copied := append(b, '"'), 0
	for i := range len(s) {
		switch c := s[i]; {
		case plain[c]:
		case c == '"' || c == '\\':
			quoted, copied = append(append(quoted, s[copied:i]...), '\\'), i
		default:
			text, _ := json.Marshal(s) // every string has an encoding
			return append(b, text...)
		}
	}
	return append(append(quoted, s[copied:]...), '"')
}
