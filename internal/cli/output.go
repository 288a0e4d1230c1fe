package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"text/tabwriter"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/mudler/edgevpn/internal/text"
)

func jsonFlag() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print JSON"} }

// show prints v as JSON if the command was asked to, and else for a person.
func show[T any](c *cli.Context, v T, describe func(*table, T)) error {
	if c.Bool("json") {
		if list := reflect.ValueOf(v); list.Kind() == reflect.Slice && list.IsNil() {
			return printJSON(c.App.Writer, []T{}, "") // and not null
		}
		return printJSON(c.App.Writer, v, "  ")
	}
	t := newTable(c.App.Writer)
	describe(t, v)
	return t.flush()
}

func printJSON[T any](w io.Writer, v T, indent string) error {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", indent)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.PlainJSON(out.String()))
	return err
}

// printValue prints a stored value: exactly for a program, harmlessly for a terminal.
func printValue(w io.Writer, value string) error {
	if isTerminal(w) {
		lines := strings.Split(value, "\n")
		for i, line := range lines {
			lines[i] = text.Plain(line)
		}
		value = strings.Join(lines, "\n")
	}
	_, err := fmt.Fprintln(w, value)
	return err
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// table prints aligned rows. Every cell stays plain text, whoever wrote it.
type table struct{ out *tabwriter.Writer }

func newTable(w io.Writer) *table { return &table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// row adds a line. One with no cells is blank, and starts new columns.
func (t *table) row(cells ...string) {
	plain := make([]string, len(cells))
	for i, cell := range cells {
		plain[i] = text.Plain(cell)
	}
	_, _ = fmt.Fprintln(t.out, strings.Join(plain, "\t")) // flush reports any error
}

func (t *table) flush() error { return t.out.Flush() }

// join lists items, or gives a dash for none.
func join[T fmt.Stringer](items []T) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = item.String()
	}
	return orDash(strings.Join(words, " "))
}

func orDash(s string) string { return cmp.Or(s, "-") }

// size prints a number of bytes.
func size(bytes uint64) string {
	if bytes < 1000 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, units := float64(bytes)/1000, "kMGTPE"
	for ; value >= 1000; units = units[1:] {
		value /= 1000
	}
	return fmt.Sprintf("%.1f %cB", value, units[0])
}
