package cli

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config"
)

func commands() []*cli.Command {
	return slices.Concat(
		topic("Every day",
			upCommand(),
			downCommand(),
			setCommand(),
		),
		topic("Looking at the network",
			statusCommand(),
			pingCommand(),
			whoisCommand(),
			netcheckCommand(),
			ledgerCommand(),
			dashboardCommand(),
			apiCommand(),
			bugreportCommand(),
			selftestCommand(),
		),
		topic("Names, ports, files and exits",
			dnsCommand(),
			zoneCommand(),
			caCommand(),
			serveCommand(),
			serviceAddCommand(),
			serviceConnectCommand(),
			serviceListCommand(),
			serviceRemoveCommand(),
			fileSendCommand(),
			fileReceiveCommand(),
			proxyCommand(),
		),
		topic("Who may join, and reach what",
			deviceCommand(),
			networkCommand(),
			inviteCommand(),
			loginCommand(),
			membersCommand(),
			revokeCommand(),
			policyCommand(),
			auditCommand(),
			adminCommand(),
			peergaterCommand(),
		),
		topic("Running a node",
			installCommand(),
			uninstallCommand(),
			blockCommand(),
			unblockCommand(),
			startCommand(),
			healthCommand(),
			identityCommand(),
			completionCommand(),
			completeMembersCommand(),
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

const (
	description = "With no command, runs the VPN until it is stopped. Every host with the token joins the same network. " +
		"Flags may stand anywhere; one that is on by default is turned off as in --dht=false. " +
		"`edgevpn help COMMAND` describes a command, and `edgevpn --version` prints the version."
	examples = `(umask 077; edgevpn -g -b > token)        # make a token, once
sudo edgevpn up --token-file token        # on each host, now and at every boot
sudo edgevpn --token-file token           # or there, until Ctrl-C
sudo edgevpn status                       # see who is there`
)

// run carries out one command line.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	return runApp(ctx, newApp(stdout, stderr), args)
}

func newApp(stdout, stderr io.Writer) *cli.App {
	app := &cli.App{
		Name:            "edgevpn",
		Usage:           "a full-mesh VPN from one shared token, with no server",
		UsageText:       examples,
		HideHelpCommand: true,
		Description:     description,
		Version:         edgevpn.Version(),
		Flags:           slices.Concat(generateFlags(), config.VPNFlags(), config.EnvFileFlags()),
		Commands:        commands(),
		Action:          runVPN,
		Writer:          stdout,
		ErrWriter:       stderr,
		OnUsageError:    usageError,
		ExitErrHandler:  func(*cli.Context, error) {}, // main prints the error and exits
	}
	acceptLegacyFlags(app)
	acceptInstance(app.Commands)
	nameMistakes(app.Commands)
	return app
}

// rootOf returns the program as a command.
func rootOf(app *cli.App) *cli.Command {
	return &cli.Command{
		Name: app.Name, Usage: app.Usage, UsageText: app.UsageText, Description: app.Description,
		Flags: app.Flags, Subcommands: app.Commands,
	}
}

func runApp(ctx context.Context, app *cli.App, args []string) error {
	root := rootOf(app)
	line := arrange(root, args)
	path := strings.Join(append([]string{app.Name}, line.path...), " ")
	switch err := line.checkDashes(); {
	case err != nil:
		return err
	case !line.wantsHelp:
		return line.withPasteHint(app.RunContext(ctx, append([]string{app.Name}, line.args()...)))
	case len(line.operands) > 0 && len(line.command.Subcommands) > 0 && line.command.ArgsUsage == "":
		return noSuchCommand(line.command, line.operands[0])
	default:
		return printHelp(app.Writer, root, line.command, path)
	}
}
