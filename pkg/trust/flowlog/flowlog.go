// Package flowlog writes the flows that a node accepts and denies as lines of JSON.
package flowlog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

const (
	// Rate bounds the lines a second, for accepted and for denied flows apart.
	Rate = 100
	// Burst is how many may come at once.
	Burst = 1000
	// MaxSize is where a file is renamed to FILE.1, in place of the one before.
	MaxSize = 64 << 20
	// Stdout is the path that stands for standard output.
	Stdout = "-"

	// closeTimeout is all that a pipe which nobody reads can add to a shutdown.
	closeTimeout = 5 * time.Second
)

// Flow is a member's attempt to reach something on or behind this node.
type Flow struct {
	From     peer.ID
	Device   peer.ID // of this node, if the flow is for that
	Accepted bool
	Target   policy.Target
	// Source and Destination are those of a packet.
	Source, Destination netip.Addr
	SourcePort          uint16
}

// Party is a member as a line shows it.
type Party struct {
	ID   peer.ID `json:"id"`
	Name string  `json:"name"`
	User string  `json:"user,omitempty"`
}

type line struct {
	Time        time.Time  `json:"time"`
	Verdict     string     `json:"verdict,omitempty"`
	From        Party      `json:"from,omitzero"`
	To          Party      `json:"to,omitzero"`
	Target      string     `json:"target,omitempty"`
	Source      netip.Addr `json:"source,omitzero"`
	SourcePort  uint16     `json:"source_port,omitempty"`
	Destination netip.Addr `json:"destination,omitzero"`
	Omitted     uint64     `json:"omitted,omitempty"`
}

// Config describes a log.
type Config struct {
	Path     string
	Self     peer.ID
	Describe func(peer.ID) Party
	Logger   *zap.Logger
}

// Log is safe for concurrent use. A nil one notes nothing.
type Log struct {
	config           Config
	accepted, denied *rate.Limiter
	queue            chan Flow
	omitted          atomic.Uint64
	stop, stopped    chan struct{}

	file    *os.File
	size    int64
	failing bool
}

// Open appends to the file, which only this user may read.
func Open(c Config) (*Log, error) {
	l := &Log{
		config: c, accepted: rate.NewLimiter(Rate, Burst), denied: rate.NewLimiter(Rate, Burst),
		queue: make(chan Flow, 2*Burst), stop: make(chan struct{}), stopped: make(chan struct{}), file: os.Stdout,
	}
	if c.Path != Stdout {
		if err := l.openFile(); err != nil {
			return nil, fmt.Errorf("cannot write the flow log (%w): give --flow-log a file that the daemon may write, or - for standard output", err)
		}
		// It is the file behind a link that fills up. /dev/stderr may lead to one too, which is not ours to rename.
		if target, err := filepath.EvalSymlinks(c.Path); err == nil && !l.writesTo(os.Stdout) && !l.writesTo(os.Stderr) {
			l.config.Path = target
		}
	}
	go l.run()
	return l, nil
}

func (l *Log) writesTo(other *os.File) bool {
	ours, _ := l.file.Stat() // what has no info is the same as nothing
	theirs, _ := other.Stat()
	return os.SameFile(ours, theirs)
}

func (l *Log) openFile() error {
	file, err := os.OpenFile(l.config.Path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		l.file = file
		l.size, _ = file.Seek(0, io.SeekEnd) // a pipe has no size
	}
	return err
}

// Note never blocks. Past the rate it only counts the flow.
func (l *Log) Note(f Flow) {
	if l == nil {
		return
	}
	limiter := l.denied
	if f.Accepted {
		limiter = l.accepted
	}
	if limiter.Allow() {
		select {
		case l.queue <- f:
			return
		default:
		}
	}
	l.omitted.Add(1)
}

func (l *Log) run() {
	defer close(l.stopped)
	defer l.writeOmitted()
	for second := time.Tick(time.Second); ; {
		select {
		case f := <-l.queue:
			l.writeFlow(f)
		case <-second:
			l.writeOmitted()
		case <-l.stop:
			for range len(l.queue) {
				l.writeFlow(<-l.queue)
			}
			return
		}
	}
}

func (l *Log) writeFlow(f Flow) {
	verdict := "denied"
	if f.Accepted {
		verdict = "accepted"
	}
	l.write(line{
		Verdict: verdict, From: l.config.Describe(f.From), To: l.config.Describe(cmp.Or(f.Device, l.config.Self)), Target: f.Target.String(),
		Source: f.Source, SourcePort: f.SourcePort, Destination: f.Destination,
	})
}

func (l *Log) writeOmitted() {
	if n := l.omitted.Swap(0); n > 0 {
		l.write(line{Omitted: n})
	}
}

func (l *Log) write(entry line) {
	entry.Time = time.Now().UTC()
	encoded, err := json.Marshal(entry)
	if err == nil && l.size >= MaxSize {
		err = l.rotate()
	}
	if err == nil {
		var n int
		n, err = io.WriteString(l.file, text.PlainJSON(string(encoded))+"\n")
		l.size += int64(n)
	}
	if err != nil && !l.failing {
		l.config.Logger.Warn("cannot write the flow log, and will try again with the next flow", zap.Error(err))
	}
	l.failing = err != nil
}

// rotate leaves alone what is no file of ours to rename, or has been cut short by another program.
func (l *Log) rotate() error {
	if info, err := os.Lstat(l.config.Path); l.file == os.Stdout || err == nil && !info.Mode().IsRegular() {
		l.size = 0
		return nil
	} else if _ = l.file.Close(); err == nil && info.Size() >= MaxSize { // Windows renames no open file
		if err := os.Rename(l.config.Path, l.config.Path+".1"); err != nil {
			return err
		}
	}
	return l.openFile()
}

// Close writes what is queued, unless that takes longer than closeTimeout.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	close(l.stop)
	select {
	case <-l.stopped:
	case <-time.After(closeTimeout):
		return errors.New("the last lines of the flow log are lost, because its reader takes none")
	}
	if l.file == os.Stdout {
		return nil
	}
	return l.file.Close()
}
