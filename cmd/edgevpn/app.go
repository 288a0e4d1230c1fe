package main

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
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
	return slices.Concat(
		topic("Looking at the network",
			statusCommand(),
			pingCommand(),
			netcheckCommand(),
			ledgerCommand(),
			apiCommand(),
			bugreportCommand(),
		),
		topic("Names, ports, files and exits",
			dnsCommand(),
			zoneCommand(),
			serviceAddCommand(),
			serviceConnectCommand(),
			fileSendCommand(),
			fileReceiveCommand(),
			proxyCommand(),
		),
		topic("Who may join, and reach what",
			networkCommand(),
			inviteCommand(),
			membersCommand(),
			revokeCommand(),
			policyCommand(),
			adminCommand(),
			peergaterCommand(),
		),
		topic("Running a node",
			installCommand(),
			uninstallCommand(),
			startCommand(),
			healthCommand(),
			identityCommand(),
			completionCommand(),
			manualCommand(),
		),
	)
}

// topic puts commands under a heading of the help.
func topic(heading string, commands ...*cli.Command) []*cli.Command {
	for _, command := range commands {
		command.Category = heading
	}
	return commands
}

const description = `With no command, runs the VPN until it is stopped. Every host with the token joins the same network:

   (umask 077; edgevpn -g -b > token)        make a token, once
   sudo edgevpn --token-file token           on each host, until Ctrl-C
   sudo edgevpn install --token-file token   or there, at every boot
   sudo edgevpn status                       see who is there`

// run carries out one command line.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	app := newApp(stdout, stderr)
	app.Action = func(c *cli.Context) error { return runVPN(c, &commandLine{args: args}) }
	return runApp(ctx, app, args)
}

func newApp(stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:           "edgevpn",
		Usage:          "a full-mesh VPN from one shared token, with no server",
		UsageText:      "edgevpn [COMMAND] [FLAGS]",
		Description:    description,
		Version:        buildVersion(),
		Flags:          slices.Concat(generateFlags(), config.EnvFileFlags(), vpnFlags()),
		Commands:       commands(),
		Writer:         stdout,
		ErrWriter:      stderr,
		OnUsageError:   usageError,
		ExitErrHandler: func(*cli.Context, error) {}, // main prints the error and exits
	}
	acceptLegacyFlags(app)
	nameMistakes(app.Commands)
	return app
}

func runApp(ctx context.Context, app *cli.App, args []string) error {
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
