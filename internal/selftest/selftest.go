// Package selftest tries the tunnel on the machine that it runs on.
//
// It makes a network of two nodes that meet on loopback: the host, which has a real interface,
// and a peer in userspace. Their token, state, interface, subnet and domain are their own,
// so a daemon that runs beside them keeps all of its.
package selftest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"time"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/internal/wake"
)

// patience is how long one check may take.
const patience = 20 * time.Second

// check is one line of the report. run says what it has seen.
type check struct {
	name string
	run  func(context.Context) (seen string, err error)
	// needed says that the checks after it make no sense if it fails.
	needed bool
}

// remark is an error that is no failure, since it tells of how the host is set up.
type remark string

func (r remark) Error() string { return string(r) }

// Run prints the report as it goes, and reports whether all has passed. It cleans up even if ctx ends.
func Run(ctx context.Context, out io.Writer) (passed bool) {
	fmt.Fprintf(out, "EdgeVPN %s on %s (%s)\n", edgevpn.Version(), platform.This, runtime.GOARCH)
	n := newNetwork()
	failed := report(ctx, out, []check{
		{name: "interface", run: n.startHost, needed: true},
		{name: "addresses", run: n.checkAddresses},
		{name: "changes", run: n.checkNotices},
		{name: "state", run: n.checkState},
		{name: "control", run: n.checkControl},
		{name: "peer", run: n.startPeer, needed: true},
		{name: "tcp", run: n.checkTCP4},
		{name: "tcp6", run: n.checkTCP6},
		{name: "udp", run: n.checkUDP},
		{name: "inbound", run: n.checkInbound},
		{name: "names", run: n.checkNames},
	})
	failed += report(context.WithoutCancel(ctx), out, []check{{name: "clean-up", run: n.cleanUp}})
	if failed == 0 {
		fmt.Fprintln(out, "The self-test has passed.")
		return true
	}
	if log := n.log.String(); log != "" {
		fmt.Fprintf(out, "\nThe nodes' log:\n%s\n", log)
	}
	fmt.Fprintln(out, "The self-test has failed.")
	return false
}

func report(ctx context.Context, out io.Writer, checks []check) (failed int) {
	stopped := false
	for _, c := range checks {
		verdict, seen := "skip", "not tried"
		if !stopped {
			attempt, cancel := context.WithTimeout(ctx, patience)
			var err error
			seen, err = c.run(attempt)
			cancel()
			if _, isRemark := errors.AsType[remark](err); isRemark && ctx.Err() == nil {
				verdict, seen = "note", err.Error()
			} else if err != nil {
				verdict, seen, stopped = "FAIL", err.Error(), c.needed || ctx.Err() != nil
				failed++
			} else {
				verdict = "ok"
			}
		}
		fmt.Fprintf(out, "%-5s %-10s %s\n", verdict, c.name, text.Plain(seen))
	}
	return failed
}

// eventually tries until an attempt passes, and returns the last failure if ctx ends first.
func eventually(ctx context.Context, attempt func() error) error {
	for {
		if err := attempt(); err == nil || !wake.Sleep(ctx, 50*time.Millisecond) {
			return err
		}
	}
}

// logBuffer takes the logs of both nodes.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
