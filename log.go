package edgevpn

import (
	"cmp"
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/internal/text"
)

// Log says what is logged, and how.
type Log struct {
	// Level is info by default. [Daemon.Reconfigure] changes it.
	Level zapcore.Level
	// JSON writes each entry as an object, and not as a line of text.
	JSON bool `restart:"--log-format"`
	// Output is standard error by default.
	Output io.Writer
	// Libp2p, if set, also logs libp2p's own messages from that level up. That takes
	// over loggers of the whole process, the standard one among them.
	Libp2p *zapcore.Level `restart:"--libp2p-log-level"`
}

// Logger returns a logger with these settings.
func (l Log) Logger() *zap.Logger { return l.logger(l.Level) }

func (l Log) logger(level zapcore.LevelEnabler) *zap.Logger {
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
	out := plainWriter{zapcore.AddSync(cmp.Or[io.Writer](l.Output, os.Stderr))}
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(out), level))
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
