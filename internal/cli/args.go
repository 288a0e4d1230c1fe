package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// arrangement is a command line, sorted. The parser wants each flag right
// after its own command; people put them anywhere.
type arrangement struct {
	command               *cli.Command
	path, flags, operands []string
	wantsHelp             bool
}

func arrange(root *cli.Command, args []string) arrangement {
	a := arrangement{command: root}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case arg == "--":
			a.operands = append(a.operands, args[i+1:]...)
			return a
		case arg == "-h", arg == "-help", arg == "--help",
			arg == "help" && len(a.operands) == 0 && len(a.command.Subcommands) > 0: // elsewhere it is an operand
			a.wantsHelp = true
		case strings.HasPrefix(arg, "-") && findFlag(a.command, name) != nil:
			a.flags = append(a.flags, arg)
			if takesValue(findFlag(a.command, name)) && !hasValue {
				if i++; i == len(args) {
					a.operands = nil // the parser would take one for the value, and not say what is missing
					return a
				}
				a.flags = append(a.flags, args[i])
			}
		case strings.HasPrefix(arg, "--"), strings.HasPrefix(arg, "-") && len(a.operands) == 0 && arg != "-":
			a.flags = append(a.flags, arg) // --version, or a mistake for the parser to name
		case len(a.operands) == 0 && a.command.Command(arg) != nil:
			a.command = a.command.Command(arg)
			a.path = append(a.path, arg)
		default:
			a.operands = append(a.operands, arg)
		}
	}
	return a
}

// args returns the command line for the parser.
func (a arrangement) args() []string {
	if len(a.operands) == 0 {
		return slices.Concat(a.path, a.flags)
	}
	return slices.Concat(a.path, a.flags, []string{"--"}, a.operands)
}

// findFlag looks for a flag of command, or of a subcommand that may yet follow.
func findFlag(command *cli.Command, name string) cli.Flag {
	for _, flag := range command.Flags {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	for _, sub := range command.Subcommands {
		if flag := findFlag(sub, name); flag != nil {
			return flag
		}
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	documented, ok := flag.(cli.DocGenerationFlag)
	return ok && documented.TakesValue()
}
