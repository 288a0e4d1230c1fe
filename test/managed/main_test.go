// Package managed checks, with real daemons, who gets into a network and what
// each may reach there.
package managed

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	// promptly is how soon a revocation or a policy must take effect everywhere.
	promptly = 5 * time.Second
	// silence is how long nothing must get through to count as blocked.
	silence      = time.Second
	pingInterval = 50 * time.Millisecond
)

// world is a managed network on the lab's Internet.
type world struct {
	*lab.Lab
	t     *testing.T
	admin *lab.Daemon // the first member, which is public
	path  string      // between the hosts that host returns
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{Lab: lab.New(t), t: t, path: "direct"}
	w.admin = w.host("admin").Daemon()
	w.admin.Token = w.admin.CLI("network", "create")
	w.admin.Start()
	return w
}

// onEachPath runs a test where members reach each other directly, and where they need the admin as a relay.
func onEachPath(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	for _, path := range []string{"direct", "relay"} {
		t.Run(path, func(t *testing.T) {
			w := newWorld(t)
			w.path = path
			test(t, w)
		})
	}
}

func (w *world) host(name string) *lab.Host {
	if w.path == "relay" {
		return w.Host(name, w.NAT(w.Internet(), lab.Symmetric).LAN)
	}
	return w.Host(name, w.Internet())
}

func (w *world) invite(args ...string) string {
	w.t.Helper()
	return w.admin.CLI(append([]string{"invite"}, args...)...)
}

// daemon prepares a node on a new host that is given nothing but a token or an invite.
func (w *world) daemon(name, token string, args ...string) *lab.Daemon {
	d := w.host(name).Daemon(args...)
	d.Token = token
	return d
}

// join starts the daemons, and waits until they and the admin agree.
func (w *world) join(daemons ...*lab.Daemon) {
	w.t.Helper()
	w.StartAll(daemons...)
	for _, d := range daemons {
		d.IPv4()
	}
	w.WaitSettled(lab.Patience, append(daemons, w.admin)...)
}

// confirm has the admin vouch for the members' names, as a script must before it uses them.
func (w *world) confirm(daemons ...*lab.Daemon) {
	w.t.Helper()
	for _, d := range daemons {
		w.admin.CLI("members", "add", d.ID(), "--name", d.Host.Name)
	}
}

// waitPath pings from a to b until they use the world's path.
func (w *world) waitPath(a, b *lab.Daemon) {
	w.t.Helper()
	pinger := a.Host.StartPing(b.IPv4(), pingInterval)
	defer pinger.Stop()
	a.WaitPath(b, w.path, lab.Patience)
	b.WaitPath(a, w.path, lab.Patience)
	pinger.WaitReplies(1, lab.Patience)
}

// apply has an admin put a policy in force, and waits until the others have it.
func (w *world) apply(admin *lab.Daemon, policy string, others ...*lab.Daemon) {
	w.t.Helper()
	admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", policy))
	quoted, _ := json.Marshal(policy)
	for _, d := range others {
		w.Wait("the policy on "+d.Host.Name, promptly, func() bool { return strings.Contains(w.get(d, "/api/roster"), string(quoted)) })
	}
}

func (w *world) get(d *lab.Daemon, path string) string {
	w.t.Helper()
	text, err := d.Request(http.MethodGet, path, "")
	if err != nil {
		w.t.Fatal(err)
	}
	return text
}

type member struct {
	ID, Name, Standing string
	Admin              bool
	Tags               []string
}

// lookUp returns what d knows of another's key.
func (w *world) lookUp(d, other *lab.Daemon) member {
	w.t.Helper()
	var members []member
	if err := json.Unmarshal([]byte(w.get(d, "/api/members")), &members); err != nil {
		w.t.Fatal(err)
	}
	for _, m := range members {
		if m.ID == other.ID() {
			return m
		}
	}
	return member{}
}

func (w *world) waitMembership(d, other *lab.Daemon, membership string) {
	w.t.Helper()
	w.Wait(other.Host.Name+" to be "+membership+" on "+d.Host.Name, lab.Patience, func() bool { return w.lookUp(d, other).Standing == membership })
}

func wantText(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}

func wantFailure(t *testing.T, r lab.Result, reason string) {
	t.Helper()
	if r.Code != 1 || !strings.Contains(r.Stdout+r.Stderr, reason) {
		t.Errorf("want a failure that says %q, got %v", reason, r)
	}
}

// wantRefused starts a daemon that must give up on its invite.
func wantRefused(t *testing.T, d *lab.Daemon, reason string) {
	t.Helper()
	if code := d.Launch().Wait(lab.Patience); code != 1 {
		t.Errorf("%s ended with code %d", d.Host.Name, code)
	}
	wantText(t, d.Log(), reason)
}

// serveEcho echoes on a TCP address of the host.
func serveEcho(h *lab.Host, address string) {
	l := h.Listen("tcp", address)
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				_, _ = io.Copy(c, c)
			}()
		}
	}()
}

func echoes(c net.Conn, within time.Duration) bool {
	_ = c.SetDeadline(time.Now().Add(within))
	if _, err := c.Write([]byte{1}); err != nil {
		return false
	}
	_, err := c.Read(make([]byte, 1))
	return err == nil
}

// dialEcho returns a connection that has echoed, or nil.
func dialEcho(h *lab.Host, address string, within time.Duration) net.Conn {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	c, err := h.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil
	} else if !echoes(c, within) {
		_ = c.Close()
		return nil
	}
	return c
}

// wantOpen returns a connection that has echoed. It is closed with the test.
func wantOpen(t *testing.T, l *lab.Lab, from *lab.Host, address string) (c net.Conn) {
	t.Helper()
	l.Wait(from.Name+" to reach "+address, lab.Patience, func() bool {
		c = dialEcho(from, address, 2*silence)
		return c != nil
	})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func wantShut(t *testing.T, from *lab.Host, address string) {
	t.Helper()
	if c := dialEcho(from, address, silence); c != nil {
		_ = c.Close()
		t.Errorf("%s reaches %s", from.Name, address)
	}
}

func at(a netip.Addr, port uint16) string { return netip.AddrPortFrom(a, port).String() }

// beside starts a command that works through d's node.
func beside(d *lab.Daemon, args ...string) *lab.Process {
	return d.Host.Spawn(d.Binary, append([]string{args[0], "--state-dir", d.StateDir}, args[1:]...)...)
}
