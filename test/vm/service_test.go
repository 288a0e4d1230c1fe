//go:build vm

package vm_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// hostState prints what the service may change while it runs, and must leave as it was.
const hostState = `nft list ruleset; ip rule; ip -6 rule; ls /sys/class/net; cat /etc/hosts
	sysctl net.ipv4.ip_forward net.ipv6.conf.all.forwarding net.ipv4.conf.all.src_valid_mark
	{ ip route show table all; ip -6 route show table all; } | grep -e unreachable -e 'table [0-9]' || true
	find /etc/systemd /etc/edgevpn* /var/lib/edgevpn* /run/edgevpn* /usr/local /lib/systemd/system -name '*edgevpn*' 2>/dev/null || true`

// The guest uses an exit and a subnet, and nothing that is meant for them may ever cross the home's router.
func TestTheServiceFromInstallToPurge(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		manager
		first string
	}{{ifupdown, "released.deb"}, {networkd, "edgevpn.deb"}, {networkManager, "released.deb"}} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t)
			w.addPackage()
			if test.first == "released.deb" {
				w.addReleasedPackage()
			}
			w.boot(test.manager)
			found := w.run(hostState)

			w.step("install " + test.first)
			w.run("dpkg --install " + test.first + "; " + w.install() + " --accept-routes --exit-node hub")
			w.wantInternet(w.hub.Host)
			leaks := w.startProbe()
			wantTunnel := func() {
				t.Helper()
				w.wantMember()
				w.wantInternet(w.hub.Host)
				w.wait(wget+url(w.printer.IPv4()), "from 192.168.50.")
				if peers := w.hub.Status().Peers; len(peers) != 1 {
					t.Fatalf("the guest has had several identities: %v", peers)
				}
				w.wantNoWarning()
				if n := leaks(); n > 0 {
					t.Fatalf("%d packets have left in the clear", n)
				}
			}

			w.step("upgrade under traffic")
			finish := w.startTraffic()
			w.wantRestart("dpkg --install edgevpn.deb")
			w.run("test /usr/bin/edgevpn -ef /proc/$(systemctl show -P MainPID edgevpn)/exe")
			finish()
			wantTunnel()

			w.step("reboot")
			w.reboot()
			wantTunnel()

			w.step("restart " + test.name)
			w.run("ip monitor rule >/run/rules 2>&1 & echo $! >/run/monitor; " + test.restart)
			wantTunnel()
			if changes := w.run("kill $(cat /run/monitor); cat /run/rules"); strings.Contains(changes, "Deleted") {
				t.Errorf("routing rules were deleted:\n%s", changes)
			}
			if test.manager != ifupdown {
				w.run("systemctl restart systemd-resolved")
				w.wait("resolvectl query --synthesize=no -4 hub.edgevpn.internal", "via protocol DNS")
			}

			w.step("hang the daemon")
			w.wantRestart("systemctl kill --signal STOP edgevpn")
			w.wait("journalctl -b -u edgevpn --grep 'Watchdog timeout'", "limit 30s")
			wantTunnel()

			if test.manager == networkd { // once is enough
				w.wantRefusedDevice()
			}

			w.step("purge")
			w.run("dpkg --purge edgevpn")
			w.wantInternet(w.router)
			w.lab.Wait("the probe's packets to leave directly", patience, func() bool { return leaks() > 0 })
			if left := w.run(hostState); left != found {
				t.Errorf("the host was\n%s\nand is left as\n%s", found, left)
			}
			w.step("done")
		})
	}
}

// wantRefusedDevice runs a daemon in a control group that may not open the TUN device, as some container runtimes do.
func (w *world) wantRefusedDevice() {
	w.t.Helper()
	r := w.try("systemd-run --pipe --collect -p DevicePolicy=closed -p RuntimeMaxSec=120 " +
		"edgevpn --token-file /mnt/token --state-dir /tmp/refused --interface refused0 --dht=false")
	if !strings.Contains(r.Stderr, "device plugin") || strings.Contains(r.Stderr, "NET_ADMIN") {
		w.t.Errorf("with the device refused: %v", r)
	}
}

// wantRestart runs a script, after which the service must come up as another process.
func (w *world) wantRestart(script string) {
	w.t.Helper()
	pid := w.run("systemctl show -P MainPID edgevpn")
	w.run(script)
	w.wait("test ! -e /proc/"+pid+"; systemctl is-active edgevpn", "active")
}

// startProbe has the guest send to the internet, the office and the overlay twice a second,
// from the first moment of every boot. It returns the count of those packets that leave in the clear.
func (w *world) startProbe() (leaks func() uint64) {
	w.t.Helper()
	leaks = w.router.Count("prerouting", "iifname eth0 udp dport 9")
	arrived := w.web.Count("input", "udp dport 9")
	w.write("/root/probe", fmt.Sprintf(`use Socket ':all';
		@targets = map { (getaddrinfo($_, 9, {flags => AI_NUMERICHOST}))[1] } qw(%v %v %v %v %v);
		for (;; select undef, undef, undef, 0.5) {
			for (@targets) { socket S, $_->{family}, SOCK_DGRAM, 0; connect S, $_->{addr} and send S, 'probe', 0 }
		}`,
		w.web.IPv4(), w.web.IPv6(), w.printer.IPv4(), w.hub.IPv4(), w.hub.IPv6()))
	w.write("/etc/systemd/system/probe.service",
		"[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=perl /root/probe\n[Install]\nWantedBy=sysinit.target")
	w.run("systemctl enable --no-reload --now probe")
	w.lab.Wait("the probe's packets", patience, func() bool { return arrived() > 0 })
	return leaks
}

// startTraffic has hub keep one connection to the guest busy. finish checks that it is alive, and that every byte came back.
func (w *world) startTraffic() (finish func()) {
	w.t.Helper()
	w.run("busybox nc -ll -p 7 -e cat >/dev/null 2>&1 &")
	// Short pauses save time, where the kernel has that setting, but use the retries up in a minute.
	w.hub.Host.Sysctl("net.ipv4.tcp_retries2", "200")
	w.hub.Host.Try("sysctl", "net.ipv4.tcp_rto_max_ms=5000")
	var conn net.Conn
	w.lab.Wait("the guest's echo server", patience, func() bool {
		var err error
		conn, err = w.hub.Host.DialContext(w.t.Context(), "tcp", guestAddress+":7")
		return err == nil
	})
	w.t.Cleanup(func() { _ = conn.Close() })
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetKeepAlive(false) // an emulated restart can outlast its probes
	}
	echo := func() error {
		sent, back := make([]byte, 8<<10), make([]byte, 8<<10)
		rand.Read(sent)
		_ = conn.SetDeadline(time.Now().Add(patience))
		if _, err := conn.Write(sent); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, back); err != nil || bytes.Equal(sent, back) {
			return err
		}
		return fmt.Errorf("other bytes came back than the %d that were sent", len(sent))
	}
	stop, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for ticks := time.Tick(500 * time.Millisecond); ; {
			select {
			case <-stop:
				result <- echo()
				return
			case <-ticks:
			}
			if err := echo(); err != nil {
				result <- err
				return
			}
		}
	}()
	return func() {
		w.t.Helper()
		close(stop)
		if err := <-result; err != nil {
			w.t.Fatalf("the connection to the guest broke: %v", err)
		}
	}
}
