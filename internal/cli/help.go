package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

const (
	helpWidth = 100
	nameWidth = 28 // a longer name gets a line of its own
)

// A help page is a list of sections, which --help and the manual each lay out.
type section struct {
	title string
	text  string // a paragraph on each line
	lines string // to be shown as they are
	items []item
}

type item struct{ name, meaning string }

// eachCommand visits a command and all below it, with the words that lead to each.
func eachCommand(command *cli.Command, words string, visit func(*cli.Command, string)) {
	visit(command, words)
	for _, sub := range command.VisibleCommands() {
		eachCommand(sub, words+" "+sub.Name, visit)
	}
}

// helpPage describes command, which is typed as path. Its UsageText holds its examples.
func helpPage(root, command *cli.Command, path string) []section {
	operands := command.ArgsUsage
	if len(command.Subcommands) > 0 {
		operands = "COMMAND"
		if slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return f != cli.HelpFlag }) { // it does something by itself
			operands = "[" + strings.TrimSuffix("COMMAND | "+command.ArgsUsage, " | ") + "]"
		}
	}
	page := []section{{title: "Usage", lines: strings.Join(strings.Fields(path+" "+operands+" [FLAGS]"), " ")}}
	if command.Description != "" {
		page = append(page, section{title: "Description", text: command.Description})
	}
	if command.UsageText != "" {
		page = append(page, section{title: "Examples", lines: command.UsageText})
	}
	for _, sub := range command.VisibleCommands() {
		page = addItem(page, cmp.Or(sub.Category, "Commands"), item{strings.Join(sub.Names(), ", "), sub.Usage})
	}
	ofRoot := map[item]bool{}
	for _, flag := range root.VisibleFlags() {
		ofRoot[describeFlag(flag)] = true
	}
	var shared []string
	for _, flag := range command.VisibleFlags() {
		switch t := describeFlag(flag); {
		case flag == cli.HelpFlag:
		case command != root && ofRoot[t]:
			shared = append(shared, dashed(flag.Names()[0]))
		default:
			page = addItem(page, flagHeading(flag), t)
		}
	}
	if len(shared) > 0 {
		page = append(page, section{title: "Flags as in `" + root.Name + " --help`", text: strings.Join(shared, ", ")})
	}
	return page
}

// addItem adds t to the section with that title, which it starts if need be.
func addItem(page []section, title string, t item) []section {
	i := slices.IndexFunc(page, func(s section) bool { return s.title == title })
	if i < 0 {
		return append(page, section{title: title, items: []item{t}})
	}
	page[i].items = append(page[i].items, t)
	return page
}

func flagHeading(flag cli.Flag) string {
	if grouped, ok := flag.(cli.CategorizableFlag); ok && grouped.GetCategory() != "" {
		return grouped.GetCategory() + " flags"
	}
	return "Flags"
}

func dashed(name string) string { return strings.Repeat("-", min(len(name), 2)) + name }

// describeFlag takes the name of a flag's value from between the backquotes of its usage.
func describeFlag(flag cli.Flag) item {
	var names []string
	for _, name := range flag.Names() {
		names = append(names, dashed(name))
	}
	t := item{name: strings.Join(names, ", ")}
	documented, ok := flag.(cli.DocGenerationFlag)
	if !ok {
		return t
	}
	parts := strings.Split(documented.GetUsage(), "`")
	t.meaning = strings.Join(parts, "")
	if documented.TakesValue() && len(parts) > 2 {
		t.name += " " + parts[1]
	}
	if list, ok := flag.(cli.DocGenerationSliceFlag); ok && list.IsSliceFlag() {
		t.name += ",..."
	}
	switch preset := strings.Trim(documented.GetDefaultText(), `"`); preset {
	case "", "false":
	case "true":
		t.meaning += " (default: on)"
	default:
		t.meaning += " (default: " + preset + ")"
	}
	if variables := documented.GetEnvVars(); len(variables) > 0 {
		t.meaning += " [$" + variables[0] + "]"
	}
	return t
}

func printHelp(w io.Writer, root, command *cli.Command, path string) error {
	var out strings.Builder
	fmt.Fprintln(&out, wrap(path+": "+command.Usage, 0))
	for _, s := range helpPage(root, command, path) {
		fmt.Fprintf(&out, "\n%s:\n", s.title)
		for line := range strings.Lines(s.lines) {
			fmt.Fprintln(&out, strings.TrimRight("  "+line, " \n"))
		}
		for paragraph := range strings.Lines(s.text) {
			fmt.Fprintln(&out, strings.TrimRight("  "+wrap(paragraph, 2), " "))
		}
		width := 0
		for _, t := range s.items {
			width = max(width, min(len(t.name), nameWidth))
		}
		for _, t := range s.items {
			if len(t.name) > width {
				fmt.Fprintln(&out, " ", t.name)
				t.name = ""
			}
			fmt.Fprintf(&out, "  %-*s  %s\n", width, t.name, wrap(t.meaning, width+4))
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// wrap breaks text that starts at a column into lines that all do.
func wrap(text string, column int) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && column+len(lines[last])+1+len(word) <= helpWidth {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n"+strings.Repeat(" ", column))
}
