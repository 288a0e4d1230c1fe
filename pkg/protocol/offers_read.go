package protocol

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/mr-tron/base58"
)

// scanOffers reads a frame as encoding/json would, if it is spelled as marshalOffers spells it.
// It reports false for any other, good or bad. Offers in a row share the text of their bucket and owner.
func scanOffers(body []byte) (m Sync, ok bool) {
	s := scanner{rest: body}
	switch {
	case s.skip(`{"push":{"id":`):
		m.Push = &Push{ID: s.number(), Offers: s.offers()}
	case s.skip(`{"answer":{"id":`):
		m.Answer = &Answer{ID: s.number(), Root: s.after(`,"root":`).hash(), Offers: s.offers(), More: s.skip(`,"more":true`)}
		if s.skip(`,"last":`) {
			m.Answer.Last = s.hash()
		}
	default:
		return m, false
	}
	return m, string(s.rest) == "}}"
}

// scanner fails by dropping the rest, after which nothing matches.
type scanner struct {
	rest    []byte
	commas  int
	scratch []byte

	bucket string
	id     peer.ID
	idText []byte
}

func (s *scanner) require(ok bool) {
	if !ok {
		s.rest = nil
	}
}

// skip passes over text, if that comes next. A comma can only be its first byte.
func (s *scanner) skip(text string) bool {
	if len(s.rest) < len(text) || string(s.rest[:len(text)]) != text {
		return false
	}
	if s.rest = s.rest[len(text):]; text[0] == ',' {
		s.commas++
		s.require(s.commas <= maxSyncItems)
	}
	return true
}

func (s *scanner) after(text string) *scanner {
	s.require(s.skip(text))
	return s
}

func (s *scanner) offers() []Offer {
	const usualSize, usualMost = 256, 2048
	s.after(`,"offers":[`)
	offers := make([]Offer, 0, min(len(s.rest)/usualSize, usualMost))
	for more := true; more; more = s.skip(",") {
		offers = append(offers, Offer{})
		s.offer(&offers[len(offers)-1])
	}
	s.after("]")
	return offers
}

func (s *scanner) offer(o *Offer) {
	if bucket := s.after(`{"bucket":`).text(); string(bucket) != s.bucket {
		s.bucket = string(bucket)
	}
	if o.Bucket, o.Key = s.bucket, string(s.after(`,"key":`).text()); s.skip(`,"value":`) {
		o.Value = Data(s.text())
	}
	o.Owner, o.Version = s.after(`,"owner":`).peerID(), s.after(`,"version":`).number()
	seconds := s.after(`,"updated_at":`).number()
	s.require(seconds <= math.MaxInt64)
	if o.UpdatedAt, o.Deleted = int64(seconds), s.skip(`,"deleted":true`); s.skip(`,"sig":`) {
		o.Sig = s.binary()
	}
	if s.skip(`,"stamp":{"epoch":`) {
		o.Stamp = &Stamp{Epoch: s.number(), Seq: s.after(`,"seq":`).number(), Vector: s.vector(), Sig: s.after(`,"sig":`).binary()}
		s.after("}")
	}
	if s.skip(`,"word":`) {
		o.Hint = Hint(s.text())
	}
	o.Correction = s.skip(`,"correction":true`)
	s.after("}")
}

func (s *scanner) vector() (vector []Seen) {
	if !s.skip(`,"vector":[`) {
		return nil
	}
	for more := true; more; more = s.after("}").skip(",") {
		vector = append(vector, Seen{s.after(`{"writer":`).peerID(), s.after(`,"version":`).number()})
	}
	s.after("]")
	return vector
}

func (s *scanner) number() uint64 {
	end := 0
	for end < len(s.rest) && '0' <= s.rest[end] && s.rest[end] <= '9' {
		end++
	}
	digits := s.rest[:end]
	s.rest = s.rest[end:]
	n, err := strconv.ParseUint(string(digits), 10, 64)
	s.require(err == nil && (end == 1 || digits[0] != '0'))
	return n
}

// text returns the content of a string, which is good until the next call.
func (s *scanner) text() []byte {
	start := s.rest
	s.after(`"`)
	rest, text, copied, simple := s.rest, s.scratch[:0], 0, true
	for i := 0; i < len(rest); i++ {
		switch c := rest[i]; {
		case plain[c]:
		case c == '"' && simple:
			s.rest, s.scratch = rest[i+1:], append(text, rest[copied:i]...)
			return s.scratch
		case c == '"':
			var decoded string
			s.rest = rest[i+1:]
			s.require(json.Unmarshal(start[:i+2], &decoded) == nil)
			return []byte(decoded)
		case c == '\\' && i+1 < len(rest) && (rest[i+1] == '"' || rest[i+1] == '\\'):
			text, copied = append(text, rest[copied:i]...), i+1
			i++
		default:
			simple = false
		}
	}
	s.rest = nil
	return nil
}

// binary returns the bytes of a string in base64, with no room to spare.
func (s *scanner) binary() []byte {
	var usual [96]byte
	data, err := base64.StdEncoding.AppendDecode(usual[:0], s.text())
	s.require(err == nil)
	return slices.Clone(data)
}

func (s *scanner) hash() (h Hash) {
	s.require(h.UnmarshalText(s.text()) == nil)
	return h
}

func (s *scanner) peerID() peer.ID {
	const longest = 64 // decoding takes quadratic time
	if text := s.text(); len(text) > longest {
		s.id = ""
	} else if !bytes.Equal(text, s.idText) {
		id, _ := base58.Decode(string(text)) // which is nil for a bad one
		s.id, s.idText = peer.ID(id), append(s.idText[:0], text...)
	}
	s.require(HasPublicKey(s.id))
	return s.id
}
