package services

import (
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

const fileSize = 6 << 20

// useEverything runs all five commands between two hosts, of which a must be an exit by then. command prepares each.
func useEverything(t *testing.T, l *lab.Lab, web *site, a, b *lab.Host, command func(*lab.Host, ...string) *lab.Daemon) {
	t.Helper()
	exit, content := web.admit(a), random(fileSize)
	serveTCP(a)
	serveUDP(a)
	a.WriteFile("source", content)
	running := []*lab.Daemon{
		command(a, "service-add", "web", target), command(a, "service-add", "--udp", "echo", target), command(a, "file-send", "f", "source"),
		command(b, "service-connect", "web", local), command(b, "service-connect", "--udp", "echo", local), command(b, "proxy"),
	}
	for _, d := range running {
		atWork(d.Launch())
	}
	l.Wait("the TCP service", lab.Patience, answers(t, b, a))
	l.Wait("the UDP service", lab.Patience, echoes(b.Dial("udp", local)))
	l.Wait("the exit", lab.Patience, web.sees(b, exit))
	web.wantAllKinds(b, exit)
	if code := command(b, "file-receive", "f", ".").Launch().Wait(lab.Patience); code != 0 {
		t.Fatalf("file-receive exited with %d", code)
	}
	wantFile(t, b, "f", content)
	for _, d := range running {
		d.Stop()
	}
}

// unprivileged returns the words that run a command as nobody. In a user namespace, which has one user alone, they
// take all its capabilities instead.
func unprivileged(t *testing.T) []string {
	t.Helper()
	users, err := os.ReadFile("/proc/self/uid_map")
	check(t, err)
	if strings.Fields(string(users))[2] == "1" {
		return []string{"setpriv", "--securebits=+noroot,+noroot_locked", "--bounding-set=-all", "--inh-caps=-all"}
	}
	return []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
}

func TestEveryCommandRunsItsOwnNodeWithoutRoot(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("setpriv")
	lan := l.LAN()
	a, b := l.Host("a", lan), l.Host("b", lan)
	command := func(h *lab.Host, args ...string) *lab.Daemon {
		check(t, os.Chmod(h.Dir, 0o777))
		d := h.Daemon(args...)
		d.Wrapper = unprivileged(t)
		return d
	}
	exit := command(a, "start", "--egress")
	exit.StateDir += "-of-the-exit"
	exit.Start()
	useEverything(t, l, newSite(t, l), a, b, command)
}

func TestEveryCommandWorksThroughARelay(t *testing.T) {
	t.Parallel()
	for name, vpn := range map[string]bool{"daemons": true, "own nodes": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Large)
			internet := l.Internet()
			relay := l.Host("relay", internet).Start("start")
			left, right := l.NAT(internet, lab.Symmetric), l.NAT(internet, lab.Symmetric)
			internet.Drop("ip saddr " + left.IPv4().String() + " ip daddr " + right.IPv4().String())
			internet.Drop("ip saddr " + right.IPv4().String() + " ip daddr " + left.IPv4().String())
			a, b := l.Host("a", left.LAN), l.Host("b", right.LAN)
			command := func(h *lab.Host, args ...string) *lab.Daemon { return h.Daemon(append(args, relay.Bootstrap())...) }
			if vpn {
				l.StartAll(command(a, "--egress"), command(b))
			} else {
				exit := command(a, "start", "--egress")
				exit.StateDir += "-of-the-exit"
				exit.Start()
			}
			before := relay.Host.Link().Traffic()
			useEverything(t, l, newSite(t, l), a, b, command)
			if moved := relay.Host.Link().Traffic().Since(before).Bytes(); moved < 2*fileSize {
				t.Errorf("only %d bytes went in and out of the relay", moved)
			}
		})
	}
}
