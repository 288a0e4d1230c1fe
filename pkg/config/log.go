package config

import (
	"io"
	"strings"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/internal/text"
)

const categoryLog = "Logging"

// Log says what is logged, and how.
type Log struct {
	Level zap.AtomicLevel // a logger follows its changes
	JSON  bool
}

// LogFlags are the flags of Log.
func LogFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "log-level", Category: categoryLog, EnvVars: []string{"EDGEVPNLOGLEVEL"}, Value: "info",
			Usage: "log from `LEVEL` up: debug, info, warn or error",
		},
		&cli.StringFlag{
			Name: "log-format", Category: categoryLog, EnvVars: []string{"EDGEVPNLOGFORMAT"}, Value: "text",
			Usage: "log in `FORMAT`: text or json",
		},
	}
}

// ReadLog reads LogFlags.
func ReadLog(c *cli.Context) (Log, error) {
	level, err := zapcore.ParseLevel(strings.TrimSpace(c.String("log-level")))
	if err != nil {
		return Log{}, invalid("log-level", c.String("log-level"), "debug, info, warn or error")
	}
	format := strings.ToLower(strings.TrimSpace(c.String("log-format")))
	if format != "text" && format != "json" {
		return Log{}, invalid("log-format", c.String("log-format"), "text or json")
	}
	return Log{Level: zap.NewAtomicLevelAt(level), JSON: format == "json"}, nil
}

// Logger returns a logger that writes to out.
func (l Log) Logger(out zapcore.WriteSyncer) *zap.Logger {
	format := zapcore.EncoderConfig{
		TimeKey: "time", LevelKey: "level", MessageKey: "message",
		EncodeTime: zapcore.ISO8601TimeEncoder, EncodeDuration: zapcore.StringDurationEncoder,
		EncodeLevel: zapcore.CapitalLevelEncoder,
	}
	encoder := zapcore.NewConsoleEncoder(format)
	if l.JSON {
		format.NameKey = "part"
		encoder = zapcore.NewJSONEncoder(format)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(plainWriter{out}), l.Level))
}

// plainWriter escapes what JSON lets through and a terminal would act on, such
// as a direction override in a peer's name. Both formats write fields as JSON.
type plainWriter struct{ zapcore.WriteSyncer }

func (w plainWriter) Write(line []byte) (int, error) {
	if _, err := io.WriteString(w.WriteSyncer, text.PlainJSON(string(line))); err != nil {
		return 0, err
	}
	return len(line), nil
}
