package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// completionScript is shared by bash and zsh. Given the word in hand and those
// before it, _edgevpn_offer prints what may come next, or nothing where a file may.
const completionScript = `_edgevpn_words() {
	case $1 in
%s	*) return 1 ;;
	esac
}
_edgevpn_offer() {
	local current=$1 command=edgevpn word=
	shift
	for word; do
		_edgevpn_words "$command $word" >/dev/null && command="$command $word"
	done
	case $current in -*) ;; *) edgevpn complete-members -- "$@" 2>/dev/null </dev/null ;; esac
	case $word in =|%s) return ;; esac
	case $current in
	-*) _edgevpn_words "$command" ;;
	*) _edgevpn_words "$command" | grep -v '^-' ;;
	esac
}
`

const bashCompletion = `_edgevpn() {
	local current=${COMP_WORDS[COMP_CWORD]#=}
	COMPREPLY=($(compgen -W "$(_edgevpn_offer "$current" "${COMP_WORDS[@]:1:COMP_CWORD-1}")" -- "$current"))
}
complete -o default -F _edgevpn edgevpn
`

// Installed as _edgevpn, the file runs at the first Tab, and must answer that one too.
const zshCompletion = `_edgevpn() {
	compadd -- $(_edgevpn_offer "$PREFIX" "${(@)words[2,CURRENT-1]}") || _files
}
if [[ $funcstack[1] == _edgevpn ]]; then _edgevpn; else compdef _edgevpn edgevpn; fi
`

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print a shell's completions", ArgsUsage: "bash|fish|zsh",
		UsageText: "source <(edgevpn completion bash)",
		Action: withOperands(1, 1, func(c *cli.Context, given []string) (err error) {
			script := completionBase(rootOf(c.App))
			switch strings.ToLower(given[0]) {
			case "bash":
				script += bashCompletion
			case "zsh":
				script = "#compdef edgevpn\n" + script + zshCompletion
			case "fish":
				if script, err = c.App.ToFishCompletion(); err != nil {
					return err
				}
				script += fishMembers(rootOf(c.App))
			default:
				return fmt.Errorf("no completions for %q: give bash, fish or zsh", clip(given[0], 24))
			}
			_, err = fmt.Fprint(c.App.Writer, script)
			return err
		}),
	}
}

// fishMembers offers members as operands, and as the values of the flags that take one.
func fishMembers(root *cli.Command) string {
	const members = "-a '(edgevpn " + completeMembers + " -- (commandline -opc)[2..-1] 2>/dev/null)'\n"
	script := "complete -c edgevpn " + members
	eachCommand(root, root.Name, func(command *cli.Command, _ string) {
		for _, flag := range command.VisibleFlags() {
			line := "complete -c edgevpn -n '__fish_prev_arg_in --" + flag.Names()[0] + "' -l " + flag.Names()[0] + " -x " + members
			if takesMember(flag) && !strings.Contains(script, line) {
				script += line
			}
		}
	})
	return script
}

// completionBase fills in completionScript: each command's words, and the flags that take a value.
func completionBase(root *cli.Command) string {
	var cases strings.Builder
	var withValue []string
	eachCommand(root, root.Name, func(command *cli.Command, path string) {
		var words []string
		for _, sub := range command.VisibleCommands() {
			words = append(words, sub.Name)
		}
		for _, flag := range command.VisibleFlags() {
			name := dashed(flag.Names()[0])
			if words = append(words, name); takesValue(flag) && !slices.Contains(withValue, name) {
				withValue = append(withValue, name)
			}
		}
		fmt.Fprintf(&cases, "\t'%s') printf '%%s\\n' %s ;;\n", path, strings.Join(words, " "))
	})
	return fmt.Sprintf(completionScript, cases.String(), strings.Join(withValue, "|"))
}
