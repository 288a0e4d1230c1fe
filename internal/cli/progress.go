package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
)

const (
	redrawInterval = 100 * time.Millisecond
	defaultColumns = 80
	longestBar     = 40
	clearLine      = "\r\x1b[K"
)

// progressBar shows a transfer on one line of a terminal. One goroutine uses it.
type progressBar struct {
	out *os.File
	// The rate counts from these, so that bytes of an earlier run do not inflate it.
	since time.Time
	from  int64
	drawn time.Time // zero while the line is empty
}

// newProgressBar returns nil unless w is a terminal.
func newProgressBar(w io.Writer) *progressBar {
	if f, ok := w.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		return &progressBar{out: f}
	}
	return nil
}

func (b *progressBar) update(have, total int64) {
	now := time.Now()
	if b.drawn.IsZero() || have < b.from {
		b.since, b.from = now, have
	} else if now.Sub(b.drawn) < redrawInterval && have < total {
		return
	}
	b.drawn = now
	columns, _, err := term.GetSize(int(b.out.Fd()))
	if err != nil || columns == 0 {
		columns = defaultColumns
	}
	var rate float64
	if elapsed := now.Sub(b.since); elapsed > 0 {
		rate = float64(have-b.from) / elapsed.Seconds()
	}
	fmt.Fprint(b.out, clearLine, progressLine(have, total, rate, columns))
}

// finish leaves the bar as it stands, and moves below it. b may be nil.
func (b *progressBar) finish() {
	if b != nil && !b.drawn.IsZero() {
		fmt.Fprintln(b.out)
		b.drawn = time.Time{}
	}
}

// makeRoom has a logger start each entry below the bar.
func (b *progressBar) makeRoom() zap.Option {
	return zap.WrapCore(func(core zapcore.Core) zapcore.Core {
		// Hooks run after their own core has written, so this one belongs to a core that writes nothing.
		mute := zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{}), zapcore.AddSync(io.Discard), core)
		return zapcore.NewTee(zapcore.RegisterHooks(mute, func(zapcore.Entry) error { b.finish(); return nil }), core)
	})
}

// progressLine is narrower than columns, so that it never wraps. rate is in bytes per second.
func progressLine(have, total int64, rate float64, columns int) string {
	done := 1.0
	if total > 0 {
		done = float64(have) / float64(total)
	}
	figures := fmt.Sprintf("%3d%%  %s of %s", int(done*100), size(uint64(have)), size(uint64(total)))
	if rate >= 1 {
		figures += fmt.Sprintf("  %s/s", size(uint64(rate)))
		if left := time.Duration(float64(total-have)/rate) * time.Second; left > 0 {
			figures += fmt.Sprintf("  %v left", left)
		}
	}
	const widestFigures = 56
	line := figures
	if width := min(columns-widestFigures, longestBar); width > 0 {
		filled := int(done * float64(width))
		line = fmt.Sprintf("[%s%s] %s", strings.Repeat("=", filled), strings.Repeat(" ", width-filled), figures)
	}
	return line[:min(len(line), columns-1)]
}
