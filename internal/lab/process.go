package lab

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command prepares a command that runs on the host, in Dir. If it is still
// running when the test ends, it is killed.
func (h *Host) Command(name string, args ...string) *exec.Cmd {
	return h.command(h.lab.ctx, name, args...)
}

func (h *Host) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	held := func(namespace *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd()) }
	// Both programs exec the next, so the process ID is the command's own.
	enter := []string{"--net=" + held(h.net), "--mount=" + held(h.mount), "--uts=" + held(h.uts), "env", "-C", h.Dir, name}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	cmd.Env = slices.Clone(h.Env)
	cmd.WaitDelay = time.Second
	return cmd
}

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int // the exit code, or -1 if it was killed or never ran
}

// OK reports whether the command succeeded.
func (r Result) OK() bool { return r.Code == 0 }

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// Try runs a command for at most Patience. It is safe on any goroutine.
func (h *Host) Try(name string, args ...string) Result { return h.try(nil, name, args...) }

func (h *Host) try(env []string, name string, args ...string) Result {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := h.command(ctx, name, args...)
	cmd.Env = append(cmd.Env, env...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && cmd.ProcessState.ExitCode() < 0 {
		stderr.WriteString(err.Error())
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Run runs a command that must succeed, and returns its output, trimmed.
func (h *Host) Run(name string, args ...string) string {
	h.lab.t.Helper()
	return h.output(h.Try(name, args...), name, args)
}

func (h *Host) output(r Result, name string, args []string) string {
	h.lab.t.Helper()
	if !r.OK() {
		h.lab.t.Fatalf("%s: %s %.500s: %v", h.Name, name, strings.Join(args, " "), r)
	}
	return strings.TrimSpace(r.Stdout)
}

// Process is a command that runs in the background until the test ends.
type Process struct {
	host     *Host
	name     string
	cmd      *exec.Cmd
	logPath  string
	started  time.Time
	exited   chan struct{}
	expected atomic.Bool // the test has asked for its end, or has seen it
}

// Spawn starts a command in the background. If the test fails, it shows what
// the command printed.
func (h *Host) Spawn(name string, args ...string) *Process {
	h.lab.t.Helper()
	p := h.spawn(h.newLogPath(), nil, name, args...)
	h.lab.t.Cleanup(func() {
		if h.lab.t.Failed() {
			h.lab.t.Logf("output of %s on %s:\n%.8000s", p.name, h.Name, p.Log())
		}
	})
	return p
}

func (h *Host) newLogPath() string {
	return filepath.Join(h.Dir, fmt.Sprintf("%d.log", h.lab.next()))
}

func (h *Host) spawn(logPath string, env []string, name string, args ...string) *Process {
	h.lab.t.Helper()
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	h.lab.must("open a log", err)
	defer log.Close()

	// Not the lab's context: cleanups come after its end, and need the process.
	cmd := h.command(context.Background(), name, args...)
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	started := time.Now()
	h.lab.must("start "+name, cmd.Start())

	p := &Process{host: h, name: filepath.Base(name), cmd: cmd, logPath: logPath, started: started, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // ProcessState holds the outcome
	}()
	h.lab.t.Cleanup(p.Kill)
	return p
}

// PID returns the process ID, as the test process sees it.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Uptime returns the time since the process was started.
func (p *Process) Uptime() time.Duration { return time.Since(p.started) }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal and returns at once.
func (p *Process) Signal(signal syscall.Signal) {
	p.host.lab.t.Helper()
	p.host.lab.must("signal "+p.name, p.cmd.Process.Signal(signal))
}

// Wait returns the exit code, or fails the test if the time runs out first.
func (p *Process) Wait(within time.Duration) int {
	p.host.lab.t.Helper()
	p.expected.Store(true)
	select {
	case <-p.exited:
	case <-time.After(within):
		p.host.lab.t.Fatalf("%s on %s is still running after %v", p.name, p.host.Name, within)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, requires exit code 0, and returns how long that took.
func (p *Process) Stop() time.Duration {
	p.host.lab.t.Helper()
	start := time.Now()
	p.Signal(syscall.SIGTERM)
	if p.Wait(Patience) != 0 {
		p.host.lab.t.Fatalf("%s on %s answered SIGTERM with %v", p.name, p.host.Name, p.cmd.ProcessState)
	}
	return time.Since(start)
}

// Kill sends SIGKILL to the process and its children, and waits for its end.
func (p *Process) Kill() {
	p.expected.Store(true)
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // it may have just exited
		<-p.exited
	}
}

// Log returns all that the process has written to stdout and stderr.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		p.host.lab.t.Errorf("lab: %v", err)
	}
	return string(log)
}

// WaitLog waits until the log contains text.
func (p *Process) WaitLog(text string, within time.Duration) {
	p.host.lab.t.Helper()
	p.host.lab.Wait(fmt.Sprintf("%q from %s on %s", text, p.name, p.host.Name), within,
		func() bool { return strings.Contains(p.Log(), text) })
}

// Memory returns the resident memory in bytes, now and at its highest.
func (p *Process) Memory() (now, peak int64) {
	p.host.lab.t.Helper()
	bytesOf := p.memory()
	return bytesOf("VmRSS:"), bytesOf("VmHWM:")
}

// OwnMemory is the resident memory without the pages of files, which processes share.
func (p *Process) OwnMemory() int64 {
	p.host.lab.t.Helper()
	return p.memory()("RssAnon:")
}

func (p *Process) memory() (bytesOf func(field string) int64) {
	p.host.lab.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	p.host.lab.must("read the memory of "+p.name, err)
	return func(field string) int64 {
		p.host.lab.t.Helper()
		_, rest, _ := strings.Cut(string(status), field)
		number, _, _ := strings.Cut(rest, "kB")
		kB, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
		p.host.lab.must("read "+field, err)
		return kB << 10
	}
}

// CPU returns the processor time that the process has used, user and system.
func (p *Process) CPU() time.Duration {
	p.host.lab.t.Helper()
	const scheduledTime = 2 // clock_getcpuclockid(3) numbers a process's clock this way
	var used unix.Timespec
	p.host.lab.must("read the processor time of "+p.name, unix.ClockGettime(^int32(p.PID())<<3|scheduledTime, &used))
	return time.Duration(used.Nano())
}
