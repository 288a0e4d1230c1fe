package text

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Lookalike is a character that mail programs, wikis and word processors put in
// the place of one that was typed, or beside it where nobody sees it.
type Lookalike rune

// Typed returns what r stands for, which may be nothing, if it is a Lookalike.
func Typed(r rune) (typed string, isLookalike bool) {
	typed, name := classify(r)
	return typed, name != ""
}

func classify(r rune) (typed, name string) {
	switch {
	case r < utf8.RuneSelf:
	case strings.ContainsRune("“”„‟″«»＂", r):
		return `"`, "a curly quote"
	case strings.ContainsRune("‘’‚‛′‹›", r):
		return "'", "a curly quote"
	case '\u2010' <= r && r <= '\u2015', strings.ContainsRune("\u2212\ufe63\uff0d", r):
		return "-", "a typographic dash"
	case unicode.Is(unicode.Zs, r):
		return " ", "a non-breaking or typographic space"
	case unicode.IsSpace(r):
		return "\n", "a typographic line break"
	case unicode.In(r, unicode.Cf, unicode.Variation_Selector):
		return "", "an invisible character"
	case r == utf8.RuneError:
		return string(r), "a byte that is not UTF-8"
	}
	return string(r), ""
}

// String names the character for somebody who cannot see it.
func (l Lookalike) String() string {
	_, name := classify(rune(l))
	return fmt.Sprintf("%U (%s)", rune(l), name)
}

// FindLookalike returns the first in s. Of the bytes that are not UTF-8, it
// counts those that Windows-1252 uses for punctuation, and not its letters.
func FindLookalike(s string) (_ Lookalike, found bool) {
	const firstLetter = 0xc0
	for i, r := range s {
		if _, is := Typed(r); is && (r != utf8.RuneError || s[i] < firstLetter || strings.HasPrefix(s[i:], string(r))) {
			return Lookalike(r), true
		}
	}
	return 0, false
}

// Hint is for the end of an error about s. It names the first Lookalike, and is empty if there is none.
func Hint(s string) string {
	if l, found := FindLookalike(s); found {
		return fmt.Sprintf("; it has %s, so type it again rather than paste it", l)
	}
	return ""
}

// Retype returns s as it was typed, with no Lookalike but for bytes that are not UTF-8.
func Retype(s string) string { return retype(s, "") }

// retype leaves the lookalikes of the characters in keep alone.
func retype(s, keep string) string {
	var plain strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if typed, is := Typed(r); is && r != utf8.RuneError && (typed == "" || !strings.Contains(keep, typed)) {
			plain.WriteString(typed)
		} else {
			plain.WriteString(s[:size])
		}
		s = s[size:]
	}
	return plain.String()
}

var framing = regexp.MustCompile("(?m)^(?:> ?)+|^[ \t]*(?:```|~~~)\\w*[ \t]*$")

// Unframe takes off the marks of a quoted mail and the fences of Markdown. Every line keeps its number.
func Unframe(s string) string { return framing.ReplaceAllString(s, "") }

// quotedOrComment matches what stands between straight quotes on one line, and a comment.
var quotedOrComment = regexp.MustCompile(`(?m)"(?:[^"\\\n]|\\.)*"|\B'[^'\n]*'|(?:^|[ \t])#.*`)

// RetypeYAML is Retype for YAML. Comments stay as they are, and so do curly quotes inside straight ones.
func RetypeYAML(s string) string {
	var plain strings.Builder
	end := 0
	for _, at := range quotedOrComment.FindAllStringIndex(s, -1) {
		plain.WriteString(Retype(s[end:at[0]]))
		if part := s[at[0]:at[1]]; part[0] == '"' || part[0] == '\'' {
			plain.WriteString(retype(part, `"'`))
		} else {
			plain.WriteString(part)
		}
		end = at[1]
	}
	return plain.String() + Retype(s[end:])
}

var indentation = regexp.MustCompile(`(?m)^[ \t]*(?:-[ \t]+)*`)

// ExpandTabs puts width spaces in the place of each tab that indents a line of YAML.
func ExpandTabs(s string, width int) string {
	return indentation.ReplaceAllStringFunc(s, func(indent string) string {
		return strings.NewReplacer("-\t", "-"+strings.Repeat(" ", width-1), "\t", strings.Repeat(" ", width)).Replace(indent)
	})
}
