package zonefile

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
)

// maxWords is far more than the longest record needs.
const maxWords = 1 << 18

// entry is the words of a record or a directive, which parentheses can spread over lines.
type entry struct {
	words    []rdata.Word
	lines    []int // of each word
	indented bool  // so it has no name of its own
	depth    int   // of the parentheses that are open
}

// scan adds the words of a line. Between them, the spaces, invisible characters
// and curly double quotes of pasted text count as what was typed.
func (e *entry) scan(line string, number int) error {
	attached := false
	for start := e.depth == 0; line != ""; {
		r, size := utf8.DecodeRuneInString(line)
		switch typed, _ := text.Typed(r); typed {
		case ";":
			return nil
		case "":
		case " ", "\t", "(", ")":
			e.indented, attached = e.indented || start && len(e.words) == 0, false
			if e.depth += strings.Count(typed, "(") - strings.Count(typed, ")"); e.depth < 0 {
				return errors.New("a parenthesis is closed that was not open")
			}
		default:
			word, rest, err := cutWord(line)
			if err != nil {
				return err
			} else if len(e.words) == maxWords {
				return fmt.Errorf("a record can have at most %d words", maxWords)
			}
			word.Attached, attached = attached, true
			e.words, e.lines, size = append(e.words, word), append(e.lines, number), len(line)-len(rest)
		}
		line = line[size:]
	}
	return nil
}

// cutWord takes the word that line starts with.
func cutWord(line string) (word rdata.Word, rest string, err error) {
	r, size := utf8.DecodeRuneInString(line)
	if typed, _ := text.Typed(r); typed == `"` {
		return cutQuoted(line[size:], r)
	}
	end := 0
	for escaped := false; end < len(line); end += size {
		r, size = utf8.DecodeRuneInString(line[end:])
		typed, _ := text.Typed(r)
		if escaped = !escaped && r == '\\'; escaped && end+1 < len(line) && line[end+1] < utf8.RuneSelf {
			size, escaped = 2, false
		} else if typed == `"` && r != '"' && !strings.HasSuffix(line[:end], "=") {
			return word, "", retypeError(line[end:])
		} else if len(typed) == 1 && strings.ContainsAny(typed, " \t;()\"") {
			break
		} else if r < ' ' {
			return word, "", fmt.Errorf("it has the invisible character %U: delete that, or type a plain space", r)
		} else if _, pasted := text.FindLookalike(line[end : end+size]); pasted && typed != "" {
			return word, "", retypeError(line[end:])
		}
	}
	return rdata.Word{Text: text.Retype(line[:end])}, line[end:], nil
}

// cutQuoted takes what follows an opening quote. Any double quote closes a curly one.
func cutQuoted(line string, opening rune) (word rdata.Word, rest string, err error) {
	escaped := false
	for i, r := range line {
		if typed, _ := text.Typed(r); !escaped && (r == '"' || typed == `"` && opening != '"') {
			rest = line[i+utf8.RuneLen(r):]
			if after := text.Retype(rest); opening != '"' && after != "" && !strings.ContainsAny(after[:1], " \t;)") {
				return word, "", retypeError(string(opening)) // there are quotes within quotes
			}
			return rdata.Word{Text: line[:i], Quoted: true}, rest, nil
		}
		escaped = !escaped && r == '\\'
	}
	return word, "", errors.New("a quote is not closed" + text.Hint(string(opening)+line))
}

func retypeError(s string) error {
	lookalike, _ := text.FindLookalike(s)
	return fmt.Errorf(`it has %s: type it again, with " for a quote and - for a dash`, lookalike)
}

// checkPasted finds the work of a mail program or a wiki inside quotes. Prose may well have
// dashes and curly quotes. What a program reads, such as a key or v=spf1, has none.
func checkPasted(words []rdata.Word) (at int, err error) {
	for i, w := range words {
		lookalike, pasted := text.FindLookalike(w.Text)
		if !pasted {
			continue
		} else if isProse(words) {
			break
		}
		var escape strings.Builder
		for _, c := range []byte(string(lookalike)) {
			fmt.Fprintf(&escape, `\%d`, c)
		}
		return i, fmt.Errorf("it has %s: type it again or, if it is meant, write %s in straight quotes", lookalike, &escape)
	}
	return 0, nil
}

func isProse(words []rdata.Word) bool {
	var all strings.Builder
	for _, w := range words {
		if w.Quoted {
			all.WriteString(w.Text)
		}
	}
	first, _, spaced := strings.Cut(all.String(), " ")
	return spaced && !strings.Contains(first, "=") || strings.ContainsFunc(all.String(), func(r rune) bool {
		_, pasted := text.Typed(r)
		return r >= utf8.RuneSelf && !pasted
	})
}

// scanLine returns the words of data that stands on one line.
func scanLine(line string) ([]rdata.Word, error) {
	var e entry
	err := e.scan(line, 1)
	if err == nil && e.depth > 0 {
		err = errOpenParenthesis
	}
	return e.words, err
}

var errOpenParenthesis = errors.New("a parenthesis is not closed")
