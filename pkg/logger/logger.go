// Package logger gives programs written for EdgeVPN 0.35 the logger that they
// pass to node.Logger and vpn.Logger. New programs pass a zap logger instead.
package logger

import (
	"os"

	log "github.com/ipfs/go-log/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger is a log.StandardLogger that writes JSON lines to standard output.
type Logger struct {
	*zap.SugaredLogger
}

var _ log.StandardLogger = (*Logger)(nil)

// New returns a logger for the messages from level up.
func New(level log.LogLevel) *Logger {
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		LevelKey: "level", TimeKey: "time", CallerKey: "caller", MessageKey: "message",
		EncodeLevel: zapcore.CapitalLevelEncoder, EncodeTime: zapcore.ISO8601TimeEncoder, EncodeCaller: zapcore.ShortCallerEncoder,
	})
	return &Logger{zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stdout), zapcore.Level(level)), zap.AddCaller()).Sugar()}
}

// Warning is Warn, under the name that the StandardLogger of go-log's first version also wants.
// That version is not imported, since it would link in a tracer and a second protobuf library.
func (l *Logger) Warning(args ...any) { l.WithOptions(zap.AddCallerSkip(1)).Warn(args...) }

// Warningf is Warnf, likewise.
func (l *Logger) Warningf(format string, args ...any) {
	l.WithOptions(zap.AddCallerSkip(1)).Warnf(format, args...)
}
