package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// arrange reorders a command line into commands, flags, operands. The parser
// wants each flag right after its own command; people put them anywhere.
func arrange(root *cli.Command, args []string) []string {
	var commands, flags, operands []string
	command := root
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		flag := findFlag(command, name)
		switch {
		case arg == "--":
			operands = append(operands, args[i+1:]...)
			i = len(args)
		case strings.HasPrefix(arg, "-") && flag != nil:
			flags = append(flags, arg)
			if takesValue(flag) && !hasValue {
				if i++; i == len(args) {
					return slices.Concat(commands, flags) // for the parser to say what is missing
				}
				flags = append(flags, args[i])
			}
		case strings.HasPrefix(arg, "--"), arg == "-h", strings.HasPrefix(arg, "-") && len(operands) == 0 && arg != "-":
			flags = append(flags, arg) // help, or a mistake for the parser to name
		case len(operands) == 0 && command.Command(arg) != nil:
			command = command.Command(arg)
			commands = append(commands, arg)
		default:
			operands = append(operands, arg)
		}
	}
	if len(operands) > 0 {
		flags = append(flags, "--")
	}
	return slices.Concat(commands, flags, operands)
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
