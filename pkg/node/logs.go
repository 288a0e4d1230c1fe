package node

import (
	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// RouteLibraryLogs sends what libp2p logs from level up to log, and what its
// libraries print with the standard logger too, at debug level. Those loggers
// belong to the whole process, so this is for a program's main, before New.
func RouteLibraryLogs(log *zap.Logger, level zapcore.Level) {
	core := levelCore{log.Core(), level}
	golog.SetPrimaryCore(core)
	golog.SetAllLoggers(golog.LogLevel(level))
	gologshim.SetDefaultHandler(golog.SlogHandler())
	_, _ = zap.RedirectStdLogAt(zap.New(core), zap.DebugLevel) // fails only for an unknown level
}

// levelCore has a level of its own, which may be below that of the core that it writes to.
type levelCore struct {
	zapcore.Core
	level zapcore.Level
}

func (c levelCore) Enabled(level zapcore.Level) bool { return c.level.Enabled(level) }

func (c levelCore) With(fields []zapcore.Field) zapcore.Core {
	return levelCore{c.Core.With(fields), c.level}
}

func (c levelCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

// Write moves the message, which may quote a peer, into a field, where it is escaped.
func (c levelCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	fields = append([]zapcore.Field{zap.String("text", entry.Message)}, fields...)
	entry.Message = "libp2p"
	return c.Core.Write(entry, fields)
}
