package config

import (
	"strings"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn"
)

const categoryLog = "Logging"

func logFlags() []cli.Flag {
	return under(categoryLog,
		presetFlag("log-level", "EDGEVPNLOGLEVEL", defaults().Log.Level.String(), "log from `LEVEL` up: debug, info, warn or error"),
		presetFlag("log-format", "EDGEVPNLOGFORMAT", "text", "log in `FORMAT`: text or json"),
	)
}

func readLog(c *cli.Context, s *edgevpn.Config) (err error) {
	s.Log, err = ReadLog(c)
	return err
}

// ReadLog reads the part of NodeFlags that says what a command logs.
func ReadLog(c *cli.Context) (l edgevpn.Log, err error) {
	if l.Level, err = zapcore.ParseLevel(trimmed(c, "log-level")); err != nil {
		return l, invalid("log-level", c.String("log-level"), "debug, info, warn or error")
	}
	format := strings.ToLower(trimmed(c, "log-format"))
	if format != "text" && format != "json" {
		return l, invalid("log-format", c.String("log-format"), "text or json")
	}
	libp2p, err := zapcore.ParseLevel(trimmed(c, "libp2p-log-level"))
	if err != nil {
		return l, invalid("libp2p-log-level", c.String("libp2p-log-level"), "debug, info, warn, error or fatal")
	}
	l.JSON, l.Libp2p, l.Output = format == "json", &libp2p, c.App.ErrWriter
	return l, nil
}
