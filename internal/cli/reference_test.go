package cli

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

var update = flag.Bool("update", false, "write the reference's pages of commands and flags")

const generatedNote = "`make docs` writes this page from the program's own help."

func TestTheReferenceIsCurrent(t *testing.T) {
	app := newApp(io.Discard, io.Discard)
	app.Action = func(c *cli.Context) error {
		for name, want := range referencePages(rootOf(c.App)) {
			path := "../../docs/reference/" + name
			if *update {
				if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
					return err
				}
			} else if got, _ := os.ReadFile(path); string(got) != want {
				t.Errorf("%s is stale: run `make docs`", name)
			}
		}
		return nil
	}
	if err := runApp(t.Context(), app, nil); err != nil {
		t.Fatal(err)
	}
}

func referencePages(root *cli.Command) map[string]string {
	var flags, commands strings.Builder
	fmt.Fprintf(&flags, "# Flags\n\nThese are the flags of `edgevpn` itself, which runs the VPN, and of `edgevpn up` and `install`. "+
		"[The command](cli.md) says how to give them.\n%s\n", generatedNote)
	fmt.Fprintf(&commands, "# Commands\n\nEach command is listed with the flags that are its own. Most also take some of [the daemon's](flags.md), "+
		"such as `--state-dir`,\nin whose place all but `start` take [`--instance`](../guide/deploying.md#several-networks).\n`edgevpn help COMMAND` names those, and gives examples. %s\nMany commands take these two:\n", generatedNote)
	writeFlags(&commands, commonFlags())
	eachCommand(root, root.Name, func(command *cli.Command, path string) {
		page := helpPage(root, command, path)
		if command != root {
			writeCommand(&commands, command, path, page)
			return
		}
		for _, s := range page {
			if len(s.items) > 0 && strings.HasPrefix(s.items[0].name, "-") {
				fmt.Fprintf(&flags, "\n## %s\n", s.title)
				writeFlags(&flags, s.items)
			}
		}
	})
	return map[string]string{"flags.md": flags.String(), "commands.md": commands.String()}
}

// commonFlags are described once, and after that only named.
func commonFlags() []item {
	flags := adminFlags()
	adminKey := slices.IndexFunc(flags, func(f cli.Flag) bool { return f.Names()[0] == "admin-key" })
	return []item{describeFlag(jsonFlag()), describeFlag(flags[adminKey])}
}

func writeCommand(out *strings.Builder, command *cli.Command, path string, page []section) {
	words := strings.Fields(path)
	fmt.Fprintf(out, "\n%s %s\n\n`%s`: %s.", strings.Repeat("#", len(words)), strings.Join(words[1:], " "),
		strings.TrimSuffix(page[0].lines, " [FLAGS]"), prose(command.Usage))
	if len(command.Aliases) > 0 {
		fmt.Fprintf(out, " Also `%s`.", strings.Join(command.Aliases, "`, `"))
	}
	var own []item
	for _, s := range page {
		for _, f := range s.items {
			switch {
			case f == describeFlag(instanceFlag()) && findFlag(command, "state-dir") != nil:
				continue
			case slices.Contains(commonFlags(), f):
				fmt.Fprintf(out, " Takes `%s`.", strings.Fields(f.name)[0])
			case strings.HasPrefix(f.name, "-"):
				own = append(own, f)
			}
		}
	}
	fmt.Fprintln(out, strings.TrimRight("\n"+strings.ReplaceAll(prose(command.Description), "\n", "<br>\n"), "\n"))
	if len(own) > 0 {
		writeFlags(out, own)
	}
}

func writeFlags(out *strings.Builder, flags []item) {
	out.WriteString("\n| Flag | Variable | Meaning |\n| --- | --- | --- |\n")
	cell := strings.NewReplacer("|", `\|`).Replace
	for _, f := range flags {
		meaning, variable, found := strings.Cut(f.meaning, " [$")
		if found {
			variable = "`" + strings.TrimSuffix(variable, "]") + "`"
		}
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", cell(f.name), variable, cell(prose(meaning)))
	}
}

// prose keeps Markdown from taking a text's characters for markup, but within backquotes.
func prose(text string) string {
	parts := strings.Split(text, "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.NewReplacer("*", `\*`, "<", `\<`).Replace(parts[i])
	}
	return strings.Join(parts, "`")
}
