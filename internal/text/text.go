// Package text makes what users and peers wrote safe to show on a terminal.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Plain returns s with a Go escape in place of everything that a terminal
// would act on rather than show: control characters, line breaks, direction
// overrides and bytes that are not UTF-8. Letters of any script stay.
func Plain(s string) string {
	var plain strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			plain.WriteRune(r)
		} else {
			quoted := strconv.QuoteToGraphic(s[:size])
			plain.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return plain.String()
}

// PlainJSON does the same for encoded JSON, with JSON's own escapes, so that
// the text still decodes to the same values. An encoder has already escaped the
// ASCII control characters inside strings.
func PlainJSON(encoded string) string {
	var plain strings.Builder
	for _, r := range encoded {
		if r <= '~' || strconv.IsGraphic(r) {
			plain.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&plain, `\u%04x`, unit)
		}
	}
	return plain.String()
}

// List names the first few of all, and says how many more there are.
func List[T fmt.Stringer](all []T, few int) string {
	var names []string
	for _, one := range all[:min(len(all), few)] {
		names = append(names, one.String())
	}
	if more := len(all) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return strings.Join(names, ", ")
}

// FirstFew lists the first few of all, and says how many more there are.
func FirstFew(all []string, few int) string {
	if len(all) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(all[:few], ", "), len(all)-few)
	}
	return strings.Join(all, ", ")
}
