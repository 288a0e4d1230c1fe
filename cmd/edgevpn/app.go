package main

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// version is set by the linker in a release build.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

func commands() []*cli.Command {
	return []*cli.Command{
		statusCommand(),
		pingCommand(),
		netcheckCommand(),
		dnsCommand(),
		serviceAddCommand(),
		serviceConnectCommand(),
		fileSendCommand(),
		fileReceiveCommand(),
		proxyCommand(),
		ledgerCommand(),
		networkCommand(),
		inviteCommand(),
		membersCommand(),
		revokeCommand(),
		policyCommand(),
		adminCommand(),
		peergaterCommand(),
		identityCommand(),
		startCommand(),
		apiCommand(),
	}
}

const description = `With no command, runs the VPN until it is stopped. Every host with the token joins the same network:

   edgevpn -g -b > token              make a token, once
   sudo edgevpn --token-file token    on each host
   sudo edgevpn status                see who is there`

// run carries out one command line.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	app := &cli.App{
		Name:           "edgevpn",
		Usage:          "a full-mesh VPN from one shared token, with no server",
		UsageText:      "edgevpn [COMMAND] [FLAGS]",
		Description:    description,
		Version:        buildVersion(),
		Flags:          vpnFlags(),
		Action:         runVPN,
		Commands:       commands(),
		Writer:         stdout,
		ErrWriter:      stderr,
		OnUsageError:   usageError,
		ExitErrHandler: func(*cli.Context, error) {}, // main prints the error and exits
	}
	acceptLegacyFlags(app)
	nameMistakes(app.Commands)
	root := &cli.Command{Flags: app.Flags, Subcommands: app.Commands}
	return app.RunContext(ctx, append([]string{app.Name}, arrange(root, args)...))
}

// nameMistakes makes a wrong flag or subcommand an error of one line, where
// the parser would print the whole help.
func nameMistakes(commands []*cli.Command) {
	for _, command := range commands {
		command.OnUsageError = usageError
		if len(command.Subcommands) == 0 {
			command.HideHelpCommand = true // "help" and "h" are operands like any other
		} else if command.Action == nil {
			command.Action = func(c *cli.Context) error {
				if c.Args().Present() {
					return unknownCommand(c)
				}
				return cli.ShowSubcommandHelp(c)
			}
		}
		nameMistakes(command.Subcommands)
	}
}

func usageError(c *cli.Context, err error, _ bool) error {
	return fmt.Errorf("%s: see `%s --help`", clip(err.Error(), 120), c.Command.HelpName)
}

func unknownCommand(c *cli.Context) error {
	given := c.Args().First()
	var names []string
	for _, command := range c.Command.VisibleCommands() {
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

// operands returns a command's operands, if there are between least and most.
func operands(c *cli.Context, least, most int) ([]string, error) {
	given := c.Args().Slice()
	usage := strings.TrimSpace(c.Command.HelpName + " " + c.Command.ArgsUsage)
	if len(given) < least || len(given) > most {
		return nil, fmt.Errorf("wrong number of arguments (%d): use `%s`, with quotes around any that holds spaces", len(given), usage)
	}
	if i := slices.Index(given, ""); i >= 0 && i < 2 {
		return nil, fmt.Errorf("argument %d is empty: use `%s`", i+1, usage)
	}
	return given, nil
}
