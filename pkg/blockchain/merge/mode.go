package merge

import (
	"fmt"
	"strings"
)

// Mode says what becomes of a write that breaks the rules of ownership. Its
// number travels in heartbeats.
type Mode uint8

// The modes. Outside Enforce, the latest write to a key wins.
const (
	Off     Mode = iota // nothing is signed or checked
	Observe             // it is logged, counted and accepted
	Enforce             // it is dropped
)

// ParseMode reads a mode in any letter case, with EdgeVPN 0.35's synonyms.
func ParseMode(text string) (Mode, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "enforce", "on":
		return Enforce, nil
	case "observe", "log", "log-only":
		return Observe, nil
	case "off":
		return Off, nil
	}
	return Enforce, fmt.Errorf("ownership mode %q is not valid: give enforce, observe or off", text)
}

// String returns the mode's name.
func (m Mode) String() string {
	if m > Enforce {
		return "unknown"
	}
	return [...]string{"off", "observe", "enforce"}[m]
}

// MarshalText implements encoding.TextMarshaler.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mode) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMode(string(text))
	return err
}
