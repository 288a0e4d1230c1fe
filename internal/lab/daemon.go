package lab

import (
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	bootstrapFlag = "--discovery-bootstrap-peers"

	// envNoDHT is in every host's environment, because a DHT without bootstrap
	// peers of the test's own would call the public ones.
	envNoDHT = "EDGEVPNDHT=false"
)

// Daemon is an edgevpn node. Its fields take effect at the next start. It
// fails the test if it exits unasked, and shows its log if the test fails.
//
// It runs with the product's defaults, except that the DHT is off unless Args
// name bootstrap peers.
type Daemon struct {
	*Process // the latest run; the log covers every run
	Host     *Host
	Args     []string // may begin with a subcommand, such as "start"
	Env      []string // added to the host's
	Token    string   // the lab's by default
	StateDir string   // the host's by default
	Binary   string   // Lab.Binary by default
	Wrapper  []string // a command that execs the binary, such as setpriv with its flags

	logPath string
	self    Self // as of the latest status
}

// Token returns the token that the lab's daemons share by default.
func (l *Lab) Token() string {
	l.t.Helper()
	if l.token == "" {
		l.token = l.NewToken()
	}
	return l.token
}

// NewToken returns the token of a new network.
func (l *Lab) NewToken() string {
	l.t.Helper()
	return l.Host(fmt.Sprint("admin", l.next()), nil).Run(l.program(product), "-g", "-b")
}

// Daemon prepares a daemon without starting it.
func (h *Host) Daemon(args ...string) *Daemon {
	h.lab.t.Helper()
	return &Daemon{
		Host: h, Args: args, Token: h.lab.Token(), StateDir: h.StateDir(), Binary: h.lab.Binary(),
		logPath: h.newLogPath(),
	}
}

// Start runs a daemon on the host and waits until it answers.
func (h *Host) Start(args ...string) *Daemon {
	h.lab.t.Helper()
	return h.Daemon(args...).Start()
}

// StartAll starts the daemons at once and waits until all of them answer.
func (l *Lab) StartAll(daemons ...*Daemon) {
	l.t.Helper()
	for _, d := range daemons {
		d.Launch()
	}
	for _, d := range daemons {
		d.WaitReady()
	}
}

// Cluster starts daemons on that many new hosts of the Internet: one first, and
// then the rest at once, with it as their bootstrap peer.
func (l *Lab) Cluster(count int, args ...string) []*Daemon {
	l.t.Helper()
	daemons := l.Crowd(count, args...)
	l.StartAll(daemons[1:]...)
	return daemons
}

// Crowd is Cluster, but starts only the first.
func (l *Lab) Crowd(count int, args ...string) []*Daemon {
	l.t.Helper()
	var daemons []*Daemon
	for i := range count {
		daemons = append(daemons, l.Host(fmt.Sprint("node", i), l.Internet()).Daemon(slices.Clone(args)...))
	}
	bootstrap := daemons[0].Start().Bootstrap()
	for _, d := range daemons[1:] {
		d.Args = append(d.Args, bootstrap)
	}
	return daemons
}

// Start is Launch and WaitReady. It also starts a daemon that has stopped.
func (d *Daemon) Start() *Daemon {
	d.Host.lab.t.Helper()
	d.Launch()
	d.WaitReady()
	return d
}

// Restart is Stop and Start.
func (d *Daemon) Restart() {
	d.Host.lab.t.Helper()
	d.Stop()
	d.Start()
}

// Launch starts the process and returns at once. With Wait and Log it also
// suits commands that end, such as file-receive.
func (d *Daemon) Launch() *Daemon {
	l := d.Host.lab
	l.t.Helper()
	if d.Process == nil {
		l.mu.Lock()
		l.daemons = append(l.daemons, d)
		l.mu.Unlock()
	} else if d.Running() {
		l.t.Fatalf("lab: the daemon on %s is already running", d.Host.Name)
	}
	command := slices.Concat(d.Wrapper, []string{d.Binary}, d.Args)
	p := d.Host.spawn(d.logPath, d.environment(d.Args), command[0], command[1:]...)
	d.Process = p
	l.t.Cleanup(func() {
		if !p.Running() && !p.expected.Load() {
			l.t.Errorf("the daemon on %s ended by itself: %v", d.Host.Name, p.cmd.ProcessState)
		}
	})
	return d
}

func (d *Daemon) environment(args []string) []string {
	env := []string{"EDGEVPNSTATEDIR=" + d.StateDir}
	if d.Token != "" {
		env = append(env, "EDGEVPNTOKEN="+d.Token)
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, bootstrapFlag) }) {
		env = append(env, "EDGEVPNDHT=true")
	}
	return append(env, d.Env...)
}

// WaitReady waits until the daemon answers.
func (d *Daemon) WaitReady() {
	d.Host.lab.t.Helper()
	d.WaitFor("an answer", Patience, func(Status) bool { return true })
}

// Try runs edgevpn with the daemon's token and state directory, and returns
// whatever came of it. A daemon of the Release gets that version's command. It
// is safe on any goroutine.
func (d *Daemon) Try(args ...string) Result {
	// The plain binary: with the race detector it is many times slower to start.
	program := product
	if filepath.Base(d.Binary) == releasedProduct {
		program = releasedProduct
	}
	return d.Host.try(d.environment(args), d.Host.lab.program(program), args...)
}

// CLI is Try that must succeed. It returns the output, trimmed.
func (d *Daemon) CLI(args ...string) string {
	d.Host.lab.t.Helper()
	return d.Host.output(d.Try(args...), product, args)
}

// WaitFor polls the status until done returns true, and returns that status.
func (d *Daemon) WaitFor(what string, within time.Duration, done func(Status) bool) Status {
	t := d.Host.lab.t
	t.Helper()
	var (
		status Status
		err    error
	)
	_, ok := poll(within, func() bool {
		if !d.Running() {
			t.Fatalf("waiting for %s: the daemon on %s has ended: %v", what, d.Host.Name, d.cmd.ProcessState)
		}
		status, err = d.TryStatus()
		return err == nil && done(status)
	})
	if err != nil {
		t.Fatalf("waited %v for %s on %s: %v", within, what, d.Host.Name, err)
	}
	if !ok {
		t.Fatalf("waited %v for %s on %s; its status:\n%v", within, what, d.Host.Name, status)
	}
	d.self = status.Self
	return status
}

// WaitPath waits until the path to the peer is the one named.
func (d *Daemon) WaitPath(peer *Daemon, path string, within time.Duration) {
	d.Host.lab.t.Helper()
	d.WaitFor("a "+path+" path to "+peer.Host.Name, within, func(s Status) bool { return s.Peer(peer.ID()).Path == path })
}

// WaitWarning waits for a warning with that code and returns its message.
func (d *Daemon) WaitWarning(code string, within time.Duration) string {
	d.Host.lab.t.Helper()
	return d.WaitFor("the warning "+code, within, func(s Status) bool { return s.Warning(code) != "" }).Warning(code)
}

// WaitLease waits until d gives a member that lease. A heartbeat states it, so equal ledgers do not show it.
func (d *Daemon) WaitLease(member *Daemon, lease time.Duration) {
	d.Host.lab.t.Helper()
	path, want := "/api/why/nodes/"+member.ID(), fmt.Sprintf(`"lease_seconds":%.0f}`, lease.Seconds())
	d.Host.lab.Wait(fmt.Sprintf("%s to give %s a lease of %v", d.Host.Name, member.Host.Name, lease), Patience, func() bool {
		why, _ := d.Request(http.MethodGet, path, "")
		return strings.Contains(why, want)
	})
}

// WaitSettled waits until each daemon sees all the others live, and all show
// the same ledger root. It returns how long that took.
func (l *Lab) WaitSettled(within time.Duration, daemons ...*Daemon) time.Duration {
	l.t.Helper()
	var unsettled string
	took, ok := poll(within, func() bool {
		unsettled = firstUnsettled(daemons)
		return unsettled == ""
	})
	if !ok {
		l.t.Fatalf("waited %v for %d nodes to settle: %s", within, len(daemons), unsettled)
	}
	return took
}

func firstUnsettled(daemons []*Daemon) string {
	var first Ledger
	for i, d := range daemons {
		s, err := d.TryStatus()
		if err != nil {
			return d.Host.Name + ": " + err.Error()
		}
		if i == 0 {
			first = s.Ledger
		}
		if s.Ledger.Root != first.Root {
			return fmt.Sprintf("%s has ledger %+v, %s has %+v", daemons[0].Host.Name, first, d.Host.Name, s.Ledger)
		}
		for _, other := range daemons {
			if other != d && !s.Peer(other.ID()).Live {
				return d.Host.Name + " does not see " + other.Host.Name + " live"
			}
		}
	}
	return ""
}

// WaitDistinct waits until each daemon has an IPv4 address, and no two the
// same. It returns how long that took.
func (l *Lab) WaitDistinct(within time.Duration, daemons ...*Daemon) time.Duration {
	l.t.Helper()
	return l.Wait("distinct addresses", within, func() bool {
		taken := map[netip.Addr]bool{{}: true}
		for _, d := range daemons {
			address := d.Status().Self.IPv4()
			if taken[address] {
				return false
			}
			taken[address] = true
		}
		return true
	})
}
