package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"
)

// The script for bash, which zsh runs too. It follows the words typed so far
// down the commands, and offers what may come next, or else file names.
const bashCompletion = `_edgevpn_words() {
	case $1 in
%s	*) return 1 ;;
	esac
}
_edgevpn() {
	local command=edgevpn word
	for word in "${COMP_WORDS[@]:1:$((COMP_CWORD - 1))}"; do
		_edgevpn_words "$command $word" >/dev/null && command="$command $word"
	done
	COMPREPLY=($(compgen -W "$(_edgevpn_words "$command")" -- "${COMP_WORDS[COMP_CWORD]}"))
}
complete -o default -F _edgevpn edgevpn
`

const zshPreamble = "#compdef edgevpn\nautoload -U +X bashcompinit && bashcompinit\n"

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print a shell's completions", ArgsUsage: "bash|fish|zsh",
		Description: "For example: source <(edgevpn completion bash)",
		Action: func(c *cli.Context) error {
			given, err := operands(c, 1, 1)
			if err != nil {
				return err
			}
			script := fmt.Sprintf(bashCompletion, completionCases(c.App.Name, c.App.VisibleCommands(), c.App.VisibleFlags()))
			switch strings.ToLower(given[0]) {
			case "bash":
			case "zsh":
				script = zshPreamble + script
			case "fish":
				if script, err = c.App.ToFishCompletion(); err != nil {
					return err
				}
			default:
				return fmt.Errorf("no completions for %q: give bash, fish or zsh", clip(given[0], 24))
			}
			_, err = fmt.Fprint(c.App.Writer, script)
			return err
		},
	}
}

// completionCases returns a case of the script for a command, and for each below it.
func completionCases(path string, commands []*cli.Command, flags []cli.Flag) (cases string) {
	var words []string
	for _, command := range commands {
		words = append(words, command.Name)
		if command.Name != "help" { // which lists itself below itself
			cases += completionCases(path+" "+command.Name, command.VisibleCommands(), command.VisibleFlags())
		}
	}
	for _, flag := range flags {
		name := flag.Names()[0]
		words = append(words, strings.Repeat("-", min(len(name), 2))+name)
	}
	return fmt.Sprintf("\t'%s') printf '%%s\\n' %s ;;\n", path, strings.Join(words, " ")) + cases
}

func manualCommand() *cli.Command {
	return &cli.Command{
		Name: "manual", Usage: "print the manual page, for `man -l -`", Hidden: true,
		Action: func(c *cli.Context) error {
			page, err := c.App.ToManWithSection(1)
			if err == nil {
				_, err = fmt.Fprint(c.App.Writer, page)
			}
			return err
		},
	}
}
