package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// Host is a machine: its own network stack, host name, /run, /var/lib,
// /etc/hosts and /etc/resolv.conf. Other files are shared with the test.
type Host struct {
	Name string
	// Dir is the host's working and home directory, in memory. The test sees
	// the host's private files below it, as run, var/lib, etc/hosts and etc/resolv.conf.
	Dir string
	// Env is the whole environment of the commands that the host runs.
	Env []string

	lab             *Lab
	net, mount, uts *os.File // the namespaces live as long as these are open
	noIPv4, noIPv6  bool
	emulated        bool
	links           []*Link
}

// HostOption changes a host before it is attached to a network.
type HostOption func(*Host)

// IPv6Only gives the host's links no IPv4 address.
func IPv6Only(h *Host) { h.noIPv4 = true }

// IPv4Only gives the host's links no IPv6 address beyond the link-local one.
func IPv4Only(h *Host) { h.noIPv6 = true }

// IPv6Disabled turns IPv6 off on every interface, present and future.
func IPv6Disabled(h *Host) {
	h.noIPv6 = true
	h.Sysctl("net.ipv6.conf.all.disable_ipv6", "1")
	h.Sysctl("net.ipv6.conf.default.disable_ipv6", "1")
}

// Host adds a host, attached to n as eth0 unless n is nil.
func (l *Lab) Host(name string, n *Net, opts ...HostOption) *Host {
	l.t.Helper()
	h := &Host{Name: name, Dir: filepath.Join(l.dir, name), lab: l}
	l.must("add host "+name, os.Mkdir(h.Dir, 0o755))
	h.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + h.Dir,
		"EDGEVPNSTATEDIR=" + h.StateDir(),
		envNoDHT,
		"GORACE=atexit_sleep_ms=0 log_path=" + filepath.Join(h.Dir, raceLogName),
	}
	l.t.Cleanup(func() {
		for _, namespace := range []*os.File{h.net, h.mount, h.uts} {
			_ = namespace.Close()
		}
	})
	l.must("add host "+name, onOwnThread(h.create))
	for _, opt := range opts {
		opt(h)
	}
	if n != nil {
		h.Attach(n)
	}
	return h
}

// create moves the calling thread into new namespaces and keeps hold of them.
func (h *Host) create() error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	for name, file := range map[string]**os.File{"net": &h.net, "mnt": &h.mount, "uts": &h.uts} {
		var err error
		if *file, err = os.Open("/proc/thread-self/ns/" + name); err != nil {
			return err
		}
	}
	if err := unix.Sethostname([]byte(h.Name)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// Mounts reach the host from the test, and never the other way.
	if err := (mount{target: scratchDir, flags: unix.MS_SLAVE}).apply(); err != nil {
		return err
	}
	if err := hideMachine(h.Dir); err != nil {
		return err
	}
	if err := (mount{source: "sysfs", target: "/sys", kind: "sysfs", flags: mountInert}).apply(); err != nil {
		return err
	}
	// A new namespace may inherit the machine's settings.
	for key, value := range map[string]string{
		"net.ipv4.ip_forward":             "0",
		"net.ipv4.conf.all.rp_filter":     "0",
		"net.ipv4.conf.default.rp_filter": "0",
	} {
		if err := sysctl(key, value); err != nil {
			return err
		}
	}
	return loopbackUp()
}

// onOwnThread runs f on a thread that ends with it, so that whatever f does
// to the thread reaches no other goroutine.
func onOwnThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces.
			defer runtime.UnlockOSThread()
			result <- onOwnThread(f)
			return
		}
		result <- f()
	}()
	return <-result
}

// Do runs f on a thread in the host's network namespace. Sockets and devices
// that f opens stay there; goroutines that it starts do not. It is safe on any
// goroutine, and f must return its failures and not call t.Fatal.
func (h *Host) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.net.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter host %s: %w", h.Name, err)
		}
		return f()
	})
}

func (h *Host) must(what string, f func() error) {
	h.lab.t.Helper()
	h.lab.must(h.Name+": "+what, h.Do(f))
}

// StateDir is the state directory of every edgevpn command on the host,
// unless a Daemon is given another.
func (h *Host) StateDir() string { return filepath.Join(h.Dir, "state") }

// Link returns the link that was attached last.
func (h *Host) Link() *Link { return h.links[len(h.links)-1] }

// IPv4 returns the underlay address of Link, or the zero address.
func (h *Host) IPv4() netip.Addr { return h.Link().IPv4 }

// IPv6 returns the underlay address of Link, or the zero address.
func (h *Host) IPv6() netip.Addr { return h.Link().IPv6 }

// Sysctl sets a network parameter such as "net.ipv4.ip_forward".
func (h *Host) Sysctl(key, value string) {
	h.lab.t.Helper()
	h.must("set "+key, func() error { return sysctl(key, value) })
}

func sysctl(key, value string) error {
	return os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0)
}

// WriteFile writes a file below Dir and returns its path. The name
// "etc/resolv.conf" sets the host's resolvers.
func (h *Host) WriteFile(name, content string) string {
	h.lab.t.Helper()
	path := filepath.Join(h.Dir, name)
	h.lab.must("write "+name, writeFile(path, content))
	return path
}

// SmallDisk mounts a file system of that many bytes and returns its path.
func (h *Host) SmallDisk(size int) string {
	h.lab.t.Helper()
	dir, err := os.MkdirTemp(h.Dir, "disk")
	h.lab.must("make a mount point", err)
	h.lab.must("mount a disk", mount{source: "tmpfs", target: dir, kind: "tmpfs", options: fmt.Sprint("mode=0700,size=", size)}.apply())
	h.lab.t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			h.lab.t.Errorf("lab: unmount %s: %v", dir, err)
		}
	})
	return dir
}

// Listen is net.Listen on the host. The listener is closed with the test.
func (h *Host) Listen(network, address string) net.Listener {
	h.lab.t.Helper()
	var listener net.Listener
	h.must("listen", func() (err error) {
		listener, err = new(net.ListenConfig).Listen(h.lab.ctx, network, address)
		return err
	})
	h.lab.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// ListenPacket is net.ListenPacket on the host. The socket is closed with the test.
func (h *Host) ListenPacket(network, address string) net.PacketConn {
	h.lab.t.Helper()
	var conn net.PacketConn
	h.must("listen", func() (err error) {
		conn, err = new(net.ListenConfig).ListenPacket(h.lab.ctx, network, address)
		return err
	})
	h.lab.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// DialContext dials a numeric address from the host, and fits http.Transport.
// It is safe on any goroutine.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	var conn net.Conn
	err := h.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: Patience}).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Dial is DialContext that must succeed. The connection is closed with the test.
func (h *Host) Dial(network, address string) net.Conn {
	h.lab.t.Helper()
	conn, err := h.DialContext(h.lab.ctx, network, address)
	h.lab.must(h.Name+": dial", err)
	h.lab.t.Cleanup(func() { _ = conn.Close() })
	return conn
}
