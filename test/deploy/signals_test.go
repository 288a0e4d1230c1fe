package deploy_test

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestNotifyAndWatchdog(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	host := l.Host("a", l.LAN())
	path := filepath.Join(host.Dir, "notify")
	socket := host.ListenPacket("unixgram", path)
	next := func() string {
		t.Helper()
		message := make([]byte, 100)
		_ = socket.SetReadDeadline(time.Now().Add(lab.Patience))
		n, _, err := socket.ReadFrom(message)
		if err != nil {
			t.Fatal(err)
		}
		return string(message[:n])
	}
	a := host.Daemon("--address", "10.1.0.1/24")
	a.Env = []string{"NOTIFY_SOCKET=" + path, "WATCHDOG_USEC=1500000"}
	a.Launch()

	if got := next(); got != "READY=1" {
		t.Fatalf("the first message is %q", got)
	}
	if a.CLI("health") != "ok" || !host.Ping(a.IPv4()) {
		t.Error("the daemon said that it was ready before it was")
	}
	for range 2 {
		if got := next(); got != "WATCHDOG=1" {
			t.Fatalf("a healthy daemon sent %q", got)
		}
	}
	// With its name taken, the interface cannot be made again.
	a.Signal(syscall.SIGSTOP)
	host.Run("sh", "-ec", "ip link delete edgevpn0; ip link add edgevpn0 type bridge")
	a.Signal(syscall.SIGCONT)
	a.WaitLog("unhealthy", lab.Patience)
	if result := a.Try("health", "--live"); result.OK() || !strings.Contains(result.Stderr, "interface is broken") {
		t.Errorf("health without an interface: %v", result)
	}
	a.Stop()
	for got := ""; got != "STOPPING=1"; {
		got = next()
	}
}

func TestReload(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	host := l.Host("a", lan)
	const fixed = "ADDRESS=10.1.0.1/24\r\n"
	a := host.Start("--env-file", host.WriteFile("settings", "\ufeff"+fixed+"EDGEVPNLOGLEVEL=error"))
	b := l.Host("b", lan).Start()
	b.Host.WaitPing(a.IPv4(), lab.Patience)
	pings := b.Host.StartPing(a.IPv4(), 20*time.Millisecond)
	reload := func(settings string) {
		host.WriteFile("settings", settings)
		a.Signal(syscall.SIGHUP)
	}
	isExit := func() bool { return b.Try("ledger", "get", "egress", a.ID()).OK() }
	resolves := func(port string) bool {
		return strings.TrimSpace(host.Try("dig", "+short", "+tries=1", "@127.0.0.1", "-p", port, "a.edgevpn.internal").Stdout) == "10.1.0.1"
	}
	wantWarning := func(code, text string) {
		t.Helper()
		a.WaitFor(code+" with "+text, lab.Patience, func(s lab.Status) bool { return strings.Contains(s.Warning(code), text) })
	}

	reload(fixed + "EGRESS=true\nDNSADDRESS=127.0.0.1:5300\nEDGEVPNMTU=1300\n")
	wantWarning("restart-needed", "--mtu")
	l.Wait("a to be an exit", lab.Patience, isExit)
	if log := a.Log(); strings.Contains(log, "node started") || !strings.Contains(log, "need a restart") {
		t.Errorf("the log's level did not go from error to info:\n%s", log)
	}
	if !resolves("5300") {
		t.Error("the resolver did not move")
	}

	// Neither a value that is wrong nor one that the host refuses changes anything.
	reload(fixed + "EDGEVPNOWNERSHIP=enfroce\n")
	wantWarning("reload-failed", "--ownership")
	host.ListenPacket("udp", "127.0.0.1:5301")
	reload(fixed + "DNSADDRESS=127.0.0.1:5301\n")
	wantWarning("reload-failed", "cannot serve DNS")
	if !isExit() || !resolves("5300") {
		t.Error("a failed reload changed the daemon")
	}

	reload(fixed)
	a.WaitFor("no warning", lab.Patience, func(s lab.Status) bool { return len(s.Warnings) == 0 })
	l.Wait("a to be no exit", lab.Patience, func() bool { return !isExit() })
	if stats := pings.Stop(); stats.Lost > 0 {
		t.Errorf("reloading lost packets: %+v", stats)
	}
}

func TestStartReloadsToo(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	host := l.Host("a", l.LAN())
	a := host.Start("start", "--env-file", host.WriteFile("settings", "EDGEVPNNAME=first\n"))
	host.WriteFile("settings", "EDGEVPNNAME=second\nEGRESS=true\n")
	a.Signal(syscall.SIGHUP)
	if message := a.WaitWarning("restart-needed", lab.Patience); !strings.HasSuffix(message, "change --name") {
		t.Errorf("the warning is %q", message)
	}
	if name := a.Status().Self.Name; name != "first" || !a.Try("ledger", "get", "egress", a.ID()).OK() {
		t.Errorf("the node is called %q, or is no exit", name)
	}
	a.Stop()
}
