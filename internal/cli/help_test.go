package cli

import (
	"io"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func output(t *testing.T, typed string) string {
	t.Helper()
	var out strings.Builder
	if err := run(t.Context(), strings.Fields(typed), &out, io.Discard); err != nil {
		t.Fatalf("%s: %v", typed, err)
	}
	return out.String()
}

func TestHelpFitsAndNamesEveryFlag(t *testing.T) {
	manual := strings.ReplaceAll(output(t, "manual"), `\-`, "-")
	root := rootOf(newApp(io.Discard, io.Discard))
	eachCommand(root, "", func(command *cli.Command, words string) {
		var page strings.Builder
		_ = printHelp(&page, root, command, "edgevpn"+words)
		help := page.String()
		for line := range strings.Lines(help) {
			if len(line) > helpWidth+1 {
				t.Errorf("edgevpn%s: too long: %s", words, line)
			}
		}
		for _, flag := range command.VisibleFlags() {
			name := dashed(flag.Names()[0])
			if !strings.Contains(help, " "+name) || !strings.Contains(manual, name) {
				t.Errorf("edgevpn%s: the help or the manual lacks %s", words, name)
			}
			if takesValue(flag) && strings.HasPrefix(strings.Fields(describeFlag(flag).name + " -")[len(flag.Names())], "-") {
				t.Errorf("edgevpn%s: the value of %s has no name", words, name)
			}
		}
	})
}

func TestWaysToAskForHelp(t *testing.T) {
	for typed, want := range map[string]string{
		"help": "edgevpn:", "ledger": "edgevpn ledger:", "ledger put b -h": "edgevpn ledger put:",
		"help ledger put": "edgevpn ledger put:", "ledger help put": "edgevpn ledger put:", "--help sa": "edgevpn sa:",
		"serve 3000 --help": "edgevpn serve:",
	} {
		if got := output(t, typed); !strings.HasPrefix(got, want) {
			t.Errorf("%s prints %.40q, want %s", typed, got, want)
		}
	}
}

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	root := rootOf(newApp(io.Discard, io.Discard))
	typed := regexp.MustCompile(`edgevpn ([^#|>)\n]*)`)
	eachCommand(root, "", func(command *cli.Command, words string) {
		for _, example := range typed.FindAllStringSubmatch(command.UsageText, -1) {
			line := arrange(root, strings.Fields(example[1]))
			if len(line.operands) > 0 && line.command.ArgsUsage == "" {
				t.Errorf("edgevpn%s: %q has a stray %q", words, example[0], line.operands[0])
			}
			for _, flag := range line.flags {
				if name, isFlag := strings.CutPrefix(flag, "--"); isFlag && findFlag(&cli.Command{Flags: line.command.Flags}, name) == nil {
					t.Errorf("edgevpn%s: %q has an unknown %s", words, example[0], flag)
				}
			}
		}
	})
}

func TestMistakesInTheCommandLine(t *testing.T) {
	for typed, want := range map[string]string{
		"help statsu":        `unknown command "statsu"`,
		"status --port 1":    "there is no flag --port: see `edgevpn status --help`",
		"status --state-dir": "there is no value after --state-dir",
		"status now":         "takes no arguments",
		"ping --count x a":   `invalid value "x" for --count: see`,
		"status --json=yes":  `"yes" for --json: see`,
		"ping":               "too few arguments: use `edgevpn ping MEMBER[:PORT]`",
		"--mdns false":       "--dht=false",
	} {
		if err := run(t.Context(), strings.Fields(typed), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", typed, err, want)
		}
	}
}

func TestBashCompletion(t *testing.T) {
	script := output(t, "completion bash") + `COMP_WORDS=(edgevpn "$@") COMP_CWORD=$#; _edgevpn; printf %s "${COMPREPLY[*]}"`
	for typed, want := range map[string]string{
		"ledg":                     "ledger",
		"--state-dir d ledger ver": "verify",
		"identity ":                "reset",
		"status --js":              "--json",
		"--token-file st":          "", // which leaves it to file names
		"file-send backup ":        "",
	} {
		got, err := exec.CommandContext(t.Context(), "bash", append([]string{"-c", script, "bash"}, strings.Split(typed, " ")...)...).CombinedOutput()
		if err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v; want %q", typed, got, err, want)
		}
	}
}
