package rdata

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
)

var (
	// atom is an escaped character, or a bracket expression.
	atom = regexp.MustCompile(`(?s)\\.|\[\^?\]?(?:\[:\w+:\]|[^\]])*\]`)
	// undefined is what POSIX leaves open and Go takes: an empty alternative, and a repetition of nothing or of another.
	undefined     = regexp.MustCompile(`(?:^|[(|])\||\|(?:\)|$)|(?:^|[(|^$*+?]|\{[\d,]+\})(?:[*+?]|\{\d)|\{\d[\d,]*(?:[^\d,}]|$)`)
	backReference = regexp.MustCompile(`(?s)\\.`)
)

// checkNAPTR checks the substitution (RFC 3402, section 3.2).
func checkNAPTR(data []byte) error {
	at := 4
	for range 2 {
		at += stringSize(data, at)
	}
	if rule := string(data[at+1 : at+stringSize(data, at)]); rule != "" && !validSubstitution(rule) {
		return errors.New("its rule is not of the form !expression!replacement!, with a POSIX regular expression")
	}
	return nil
}

func validSubstitution(rule string) bool {
	var parts []string
	start := 1
	for i := start; i < len(rule); i++ {
		switch rule[i] {
		case rule[0]:
			parts, start = append(parts, rule[start:i]), i+1
		case '\\':
			i++
		}
	}
	if len(parts) != 2 || strings.ContainsAny(rule[:1], `0123456789\i`) || strings.Contains(rule, "\x00") || strings.Trim(rule[start:], "i") != "" {
		return false
	}
	groups, ok := countGroups(parts[0])
	for _, escape := range backReference.FindAllString(parts[0]+parts[1], -1) {
		if n := int(escape[1]) - '0'; n == 0 || n > groups && n <= 9 {
			return false
		}
	}
	return ok
}

// countGroups reads an expression with a letter for each atom, since Go gives backslashes other meanings.
func countGroups(expression string) (groups int, ok bool) {
	ok = expression != ""
	plain := atom.ReplaceAllStringFunc(strings.ToValidUTF8(expression, "ÿ"), func(part string) string {
		if part[0] == '[' {
			_, err := syntax.Parse(strings.ReplaceAll(part, `\`, `\\`), syntax.POSIX)
			ok = ok && err == nil
		}
		return "x"
	})
	_, err := syntax.Parse(plain, syntax.POSIX)
	return strings.Count(plain, "("), ok && err == nil && !undefined.MatchString(plain)
}
