package protocol

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/net/idna"
)

// idSuffixLength is how much of a peer ID tells namesakes apart.
const idSuffixLength = 6

// PlainLabel returns the label for a node of that name, if no other has it:
// the name up to its first dot, in lower case, with a hyphen for whatever a
// label cannot hold. Letters beyond ASCII take the form that browsers ask for.
func PlainLabel(name string) string {
	name, _, _ = strings.Cut(strings.Trim(name, ". "), ".")
	if label, err := idna.Lookup.ToASCII(name); err == nil && CheckHostLabel(label) == nil {
		return label
	}
	words := strings.FieldsFunc(strings.Map(LowerASCII, name), func(r rune) bool { return CheckHostLabel(string(r)) != nil })
	if len(words) == 0 {
		return "node"
	}
	return withSuffix(strings.Join(words, "-"), "")
}

// withSuffix shortens label until suffix fits.
func withSuffix(label, suffix string) string {
	return strings.TrimRight(label[:min(len(label), MaxLabelLength-len(suffix))], "-") + suffix
}

// FreeLabel returns the label for a member whose plain one is taken. It comes
// from the member's ID, so namesakes do not race for it, and it does not depend
// on who came in which order.
func FreeLabel(plain string, id peer.ID, taken func(label string) bool) string {
	suffix := LabelSuffix(id)
	label := withSuffix(plain, suffix)
	for n := 2; taken(label); n++ {
		label = withSuffix(plain, fmt.Sprint(suffix, "-", n))
	}
	return label
}

// LabelSuffix returns what FreeLabel adds for a member.
func LabelSuffix(id peer.ID) string {
	text := strings.ToLower(id.String())
	return "-" + text[max(0, len(text)-idSuffixLength):]
}

// LowerASCII leaves other letters alone: strings.ToLower makes "k" of a Kelvin sign.
func LowerASCII(r rune) rune {
	if r < utf8.RuneSelf {
		return unicode.ToLower(r)
	}
	return r
}
