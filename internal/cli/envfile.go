package cli

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/config"
)

// commandLine is the daemon's own, which it can parse anew with the variables
// that its --env-file has by then.
type commandLine struct {
	args     []string
	read     func(*cli.Context) (daemonSettings, error)
	fromFile map[string]string // the variables that the file set last time
}

// reread returns c as it would be now.
func (l *commandLine) reread(c *cli.Context) (fresh *cli.Context, err error) {
	path := c.String("env-file")
	if path == "" {
		return c, nil
	}
	file, err := config.ReadEnvFile(path, c.App.Flags, false)
	if err != nil {
		return nil, err
	}
	for name := range l.fromFile {
		_ = os.Unsetenv(name)
	}
	l.fromFile = file.Values
	for name, value := range file.Values {
		_ = os.Setenv(name, value) // which fails only for what the file's reader refuses
	}
	app := newApp(c.App.Writer, c.App.ErrWriter)
	keep := func(parsed *cli.Context) error {
		fresh = parsed
		return nil
	}
	app.Action, app.Command("start").Action = keep, keep
	err = runApp(c.Context, app, l.args)
	return fresh, err
}
