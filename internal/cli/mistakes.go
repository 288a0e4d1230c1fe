package cli

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// nameMistakes makes a wrong flag or subcommand an error of one line, where
// the parser would print the whole help.
func nameMistakes(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = usageError
		command.HideHelpCommand = true // arrange sees to that
		if command.Action == nil {
			command.Action = func(c *cli.Context) error {
				if c.Args().Present() {
					return unknownCommand(c)
				}
				return printHelp(c.App.Writer, rootOf(c.App), command, command.HelpName)
			}
		}
		nameMistakes(command.Subcommands)
	}
}

// usageError puts the parser's complaint in a user's words.
func usageError(c *cli.Context, err error, _ bool) error {
	problem, _, _ := strings.Cut(err.Error(), ": strconv.")
	problem = strings.NewReplacer(
		"flag provided but not defined: -", "there is no flag --", "flag needs an argument: -", "there is no value after --",
		" for flag -", " for --", " for flag ", " for --", " for -", " for --", ": parse error", "",
		"as bool value", "as true or false", "as int value", "as a number",
	).Replace(problem)
	return fmt.Errorf("%s: see `%s --help`", clip(problem, 120), c.Command.HelpName)
}

func unknownCommand(c *cli.Context) error { return noSuchCommand(c.Command, c.Args().First()) }

func noSuchCommand(parent *cli.Command, given string) error {
	if given == "true" || given == "false" {
		return fmt.Errorf("%q stands alone: join it to its flag, as in --dht=%[1]s", given)
	}
	var names []string
	for _, command := range parent.VisibleCommands() {
		names = append(names, command.Name)
	}
	return fmt.Errorf("unknown command %q: use one of %s", clip(given, 24), strings.Join(names, ", "))
}

// clip shortens text. What the user typed needs that before it is quoted: it
// may be a token in the wrong place.
func clip(s string, length int) string {
	if runes := []rune(s); len(runes) > length {
		return string(runes[:length]) + "..."
	}
	return s
}

// anyNumber is the most operands of a command that takes a list.
const anyNumber = math.MaxInt

// withOperands makes the action of a command that takes between least and most operands.
func withOperands(least, most int, action func(*cli.Context, []string) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		given, err := operands(c, least, most)
		if err != nil {
			return err
		}
		return action(c, given)
	}
}

// operands returns a command's operands, if there are between least and most.
func operands(c *cli.Context, least, most int) ([]string, error) {
	given := c.Args().Slice()
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	switch {
	case len(given) < least:
		return nil, fmt.Errorf("too few arguments: use `%s`", usage)
	case len(given) > 0 && most == 0:
		return nil, fmt.Errorf("`%s` takes no arguments: see `%[1]s --help`", usage)
	case len(given) > most:
		return nil, fmt.Errorf("too many arguments: use `%s`, with quotes around any that holds spaces", usage)
	}
	if i := slices.Index(given, ""); i >= 0 && i < 2 {
		return nil, fmt.Errorf("argument %d is empty: use `%s`", i+1, usage)
	}
	return given, nil
}
