package cli

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/internal/vectors"
)

func TestEveryOldFlagHasItsVariable(t *testing.T) {
	app, count := newApp(io.Discard, io.Discard), 0
	for _, old := range vectors.Commands(t) {
		for _, name := range old.Names {
			command := &cli.Command{Flags: app.Flags, Subcommands: app.Commands}
			for word := range strings.FieldsSeq(name) {
				if command = command.Command(word); command == nil {
					t.Fatalf("there is no command %q", name)
				}
			}
			for _, want := range old.Flags {
				count++
				flag, found := findFlag(&cli.Command{Flags: command.Flags}, want.Name).(cli.DocGenerationFlag)
				switch {
				case !found:
					t.Errorf("edgevpn %s lacks --%s", name, want.Name)
				case want.Variable != "" && !slices.Contains(flag.GetEnvVars(), want.Variable):
					t.Errorf("edgevpn %s --%s reads %v, and not %s", name, want.Name, flag.GetEnvVars(), want.Variable)
				case flag.GetUsage() == "has no effect" && slices.Contains(command.VisibleFlags(), cli.Flag(flag)):
					t.Errorf("edgevpn %s shows --%s in its help", name, want.Name)
				}
			}
		}
	}
	if count < 900 {
		t.Errorf("only %d flags were read from the specification", count)
	}
}
