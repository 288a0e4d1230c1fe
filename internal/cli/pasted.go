package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mudler/edgevpn/internal/text"
)

// checkDashes finds a flag whose hyphens a mail program or a wiki has made into a dash.
// It would pass for an operand, and `zone record add` would store it.
func (a arrangement) checkDashes() error {
	for _, arg := range slices.Concat(a.flags, a.operands) {
		lookalike, pasted := text.FindLookalike(arg)
		typed, _, _ := strings.Cut(text.Retype(arg), "=")
		name := strings.TrimLeft(typed, "-")
		if pasted && name != typed && !strings.HasPrefix(arg, typed) && (name == "help" || findFlag(a.command, name) != nil) {
			return fmt.Errorf("the flag --%s has %s: type it again rather than paste it", name, lookalike)
		}
	}
	return nil
}

// withPasteHint adds to a command's error the first character of its operands that may not be what it looks like.
func (a arrangement) withPasteHint(err error) error {
	if err == nil || errors.Is(err, errNoDaemon) || strings.Contains(err.Error(), "U+") {
		return err
	}
	for i, operand := range a.operands {
		// In a longer text, such as a value for the ledger, it is probably meant.
		if lookalike, pasted := text.FindLookalike(operand); pasted && utf8.RuneCountInString(operand) < 256 {
			return fmt.Errorf("%w; argument %d has %s, so type it again if you pasted it", err, i+1, lookalike)
		}
	}
	return err
}
