package cli

import (
	"flag"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestEveryCommandThatListsHasJSON(t *testing.T) {
	lists := regexp.MustCompile(`^(list|show) `)
	eachCommand(rootOf(newApp(io.Discard, io.Discard)), "", func(command *cli.Command, words string) {
		isGroup := len(command.Subcommands) > 0 && !strings.HasPrefix(command.Usage, "list the ")
		hasJSON := slices.ContainsFunc(command.Flags, func(f cli.Flag) bool { return f.Names()[0] == "json" })
		if (command.HasName("list") || lists.MatchString(command.Usage) && !isGroup) && !hasJSON {
			t.Errorf("edgevpn%s lacks --json", words)
		}
	})
}

func TestAnEmptyListIsNotNull(t *testing.T) {
	var out strings.Builder
	flags := flag.NewFlagSet("", flag.PanicOnError)
	flags.Bool("json", true, "")
	if err := show(cli.NewContext(&cli.App{Writer: &out}, flags, nil), []int(nil), nil); err != nil || out.String() != "[]\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

// test/managed tries every form of a member on whatever the help shows as MEMBER.
func TestWhatTakesAMemberSaysSo(t *testing.T) {
	// These hold before the ledger is read, and against members that can change all but their ID.
	byIDAlone := []string{"allow-peers", "block-peers"}
	otherwise := regexp.MustCompile("NAME\\|(ID|ADDRESS)|ID\\|NAME|`ID`|(member|exit) `NAME`")
	eachCommand(rootOf(newApp(io.Discard, io.Discard)), "", func(command *cli.Command, words string) {
		if otherwise.MatchString(command.ArgsUsage) {
			t.Errorf("edgevpn%s %s: write MEMBER", words, command.ArgsUsage)
		}
		for _, f := range command.VisibleFlags() {
			if documented, ok := f.(cli.DocGenerationFlag); ok && otherwise.MatchString(documented.GetUsage()) && !slices.Contains(byIDAlone, f.Names()[0]) {
				t.Errorf("edgevpn%s --%s: write MEMBER", words, f.Names()[0])
			}
		}
	})
}
