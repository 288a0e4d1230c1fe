package dns

import (
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/net/idna"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// idSuffixLength is how much of a peer ID tells namesakes apart.
const idSuffixLength = 6

// plainLabel returns the label for a node of that name, if no other has it:
// the name up to its first dot, in lower case, with a hyphen for whatever a
// label cannot hold. Letters beyond ASCII take the form that browsers ask for.
func plainLabel(name string) string {
	name, _, _ = strings.Cut(strings.Trim(name, ". "), ".")
	if label, err := idna.Lookup.ToASCII(name); err == nil && protocol.CheckHostLabel(label) == nil {
		return label
	}
	words := strings.FieldsFunc(strings.Map(lowerASCII, name), func(r rune) bool { return protocol.CheckHostLabel(string(r)) != nil })
	if len(words) == 0 {
		return "node"
	}
	return withSuffix(strings.Join(words, "-"), "")
}

// withSuffix shortens label until suffix fits.
func withSuffix(label, suffix string) string {
	return strings.TrimRight(label[:min(len(label), protocol.MaxLabelLength-len(suffix))], "-") + suffix
}

// freeLabel returns the label for a member whose plain one is taken. It comes
// from the member's ID, so namesakes do not race for it, and it does not depend
// on who came in which order.
func freeLabel(plain string, id peer.ID, taken func(label string) bool) string {
	text := strings.ToLower(id.String())
	suffix := "-" + text[max(0, len(text)-idSuffixLength):]
	label := withSuffix(plain, suffix)
	for n := 2; taken(label); n++ {
		label = withSuffix(plain, fmt.Sprint(suffix, "-", n))
	}
	return label
}
