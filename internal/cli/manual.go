package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func manualCommand() *cli.Command {
	return &cli.Command{
		Name: "manual", Usage: "print the manual page, for `man -l -`", Hidden: true,
		Action: func(c *cli.Context) error {
			var out strings.Builder
			root := rootOf(c.App)
			fmt.Fprintf(&out, ".TH EDGEVPN 1 \"\" \"%s\"\n.nh\n.ad l\n.SH NAME\n%s \\- %s\n", c.App.Version, root.Name, root.Usage)
			eachCommand(root, root.Name, func(command *cli.Command, path string) { writeManual(&out, root, command, path) })
			_, err := io.WriteString(c.App.Writer, out.String())
			return err
		},
	}
}

// writeManual writes the help of a command as roff.
func writeManual(out *strings.Builder, root, command *cli.Command, path string) {
	roff := func(text string) string {
		return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "\n", "\n.br\n\\&").Replace(text)
	}
	if command != root {
		fmt.Fprintf(out, ".SH %s\n%s\n", roff(strings.ToUpper(path)), roff(command.Usage))
	}
	for _, s := range helpPage(root, command, path) {
		if command == root {
			fmt.Fprintf(out, ".SH %s\n", roff(strings.ToUpper(s.title)))
		} else {
			fmt.Fprintf(out, ".SS %s\n", roff(s.title))
		}
		if text := s.lines + s.text; text != "" {
			fmt.Fprintln(out, roff(text))
		}
		for _, t := range s.items {
			fmt.Fprintf(out, ".TP\n\\fB%s\\fR\n%s\n", roff(t.name), roff(t.meaning))
		}
	}
}
