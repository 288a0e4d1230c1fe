package zonefile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/mudler/edgevpn/pkg/services/zones/rdata"
)

var (
	generateRange = regexp.MustCompile(`^(\d{1,9})-(\d{1,9})(?:/(\d{1,9}))?$`)
	// counter is where a $GENERATE line takes its number, or has a character that only looks so.
	counter  = regexp.MustCompile(`\\.|\$\$|\$(?:\{[^}]*\}?)?`)
	modifier = regexp.MustCompile(`^\$(?:\{([-+]?\d{1,9})(?:,(\d{1,2})(?:,([doxX]))?)?\})?$`)
)

// generate makes the records of a $GENERATE line from the words after that.
func (p *parser) generate(words []rdata.Word, line int) error {
	const most = 1 << 16
	if len(words) < 2 {
		return errors.New("$GENERATE takes a range, a name, a type and data")
	}
	var start, stop, step int
	if parts := generateRange.FindStringSubmatch(words[0].Text); parts != nil {
		start, stop, step = digits(parts[1]), digits(parts[2]), digits(cmp.Or(parts[3], "1"))
	}
	if step == 0 || stop < start || (stop-start)/step >= most {
		return fmt.Errorf("%.40q is no range: give one such as 1-254 or 0-100/2, of up to %d numbers", words[0].Text, most)
	}
	template, err := generateTemplate(words[1:])
	for n := start; n <= stop && err == nil; n += step {
		err = p.generateOne(template, n, line)
	}
	return err
}

// digits reads a number that a pattern has matched.
func digits(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// generateTemplate returns a record's words as a line. In BIND, data of several words stands in quotes, which are no part of it.
func generateTemplate(words []rdata.Word) (string, error) {
	_, _, typeAt, err := readHeader(words[1:])
	var line strings.Builder
	for i, w := range words {
		if !w.Attached {
			line.WriteByte(' ')
		}
		switch {
		case w.Quoted && i == typeAt+2 && i == len(words)-1:
			line.WriteString(strings.ReplaceAll(w.Text, `\"`, `"`))
		case w.Quoted:
			line.WriteString(`"` + w.Text + `"`)
		default:
			line.WriteString(w.Text)
		}
	}
	return line.String(), err
}

func (p *parser) generateOne(template string, n, line int) (err error) {
	text := counter.ReplaceAllStringFunc(template, func(match string) string {
		if match[0] == '\\' {
			return match
		} else if match == "$$" {
			return `\$`
		}
		parts := modifier.FindStringSubmatch(match)
		if parts == nil || n+digits(parts[1]) < 0 {
			err = fmt.Errorf("%.40q is not valid: give ${offset,width,base}, with the base d, o, x or X and no number below 0", match)
			return ""
		}
		written := fmt.Sprintf("%0*"+cmp.Or(parts[3], "d"), digits(parts[2]), n+digits(parts[1]))
		if p.generated += len(written); p.generated > MaxSize {
			return ""
		}
		return written
	})
	if p.generated += len(template); p.generated > MaxSize {
		return fmt.Errorf("$GENERATE can make at most %d bytes of text", MaxSize)
	} else if err != nil {
		return err
	}
	words, err := scanLine(text)
	if err != nil {
		return err
	} else if len(words) == 0 {
		return errors.New("$GENERATE needs a name")
	}
	name, err := p.name(words[0].Text)
	if err == nil {
		_, err = p.record(name, words[1:], line)
	}
	return err
}
