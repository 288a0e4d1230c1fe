// Package routes tests subnet routes and exit nodes with real daemons, real
// forwarding and real NAT.
package routes

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, "./test/routes/testdata/embedded", lab.Release) }

const (
	office = "192.168.50.0/24"
	// silence is how long nothing must get through to count as blocked.
	silence = 700 * time.Millisecond
)

// serveMirror tells each client of port 80 its address, and then echoes.
func serveMirror(h *lab.Host) {
	l := h.Listen("tcp", ":80")
	go func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				fmt.Fprintln(c, netip.MustParseAddrPort(c.RemoteAddr().String()).Addr())
				_, _ = io.Copy(c, c)
			}()
		}
	}()
}

// seenAs returns the address that a mirror sees h at, or the zero address.
func seenAs(h *lab.Host, mirror netip.Addr) netip.Addr { return seenWithin(h, mirror, lab.Patience) }

// seenWithin is seenAs with a limit on the wait for the answer.
func seenWithin(h *lab.Host, mirror netip.Addr, limit time.Duration) (seen netip.Addr) {
	ctx, cancel := context.WithTimeout(context.Background(), silence)
	defer cancel()
	c, err := h.DialContext(ctx, "tcp", netip.AddrPortFrom(mirror, 80).String())
	if err != nil {
		return seen
	}
	defer c.Close()
	defer time.AfterFunc(limit, func() { _ = c.Close() }).Stop()
	seen, _ = netip.ParseAddr(readLine(c))
	return seen
}

func readLine(c net.Conn) string {
	_ = c.SetDeadline(time.Now().Add(lab.Patience))
	line, _ := bufio.NewReader(c).ReadString('\n')
	return strings.TrimSpace(line)
}

// waitSeenAs tries briefly each time, since a connection that opens just before the routes change is never answered.
func waitSeenAs(l *lab.Lab, h *lab.Host, mirror, want netip.Addr) {
	l.Wait(fmt.Sprintf("%v to see %s at %v", mirror, h.Name, want), lab.Patience, func() bool { return seenWithin(h, mirror, silence) == want })
}

// settings is all that the daemon may change on a host.
func settings(h *lab.Host) string {
	return h.Run("sh", "-c", `ip rule; ip -6 rule; ip route show table all; nft list tables | grep -v lab
		cd /proc/sys/net; grep . ipv4/ip_forward ipv4/conf/all/src_valid_mark ipv4/conf/all/accept_redirects ipv[46]/conf/*/forwarding ipv6/conf/*/accept_ra
		ip -6 route show table all | grep 'table [0-9]' || true`)
}

func wantSettings(t *testing.T, h *lab.Host, want string) {
	t.Helper()
	// Link-local routes come when the kernel is ready.
	strip := func(text string) (kept string) {
		for line := range strings.Lines(text) {
			if !strings.Contains(line, "fe80:") || strings.Contains(line, "throw") {
				kept += line
			}
		}
		return kept
	}
	if got := settings(h); strip(got) != strip(want) {
		t.Errorf("%s was left as\n%s\nand was found as\n%s", h.Name, got, want)
	}
}

type route struct {
	Subnet, Via, State string
	Routers            []string
}

func routeTo(s lab.Status, subnet string) route {
	var status struct{ Routes struct{ Subnets []route } }
	_ = json.Unmarshal([]byte(s.JSON), &status)
	for _, r := range status.Routes.Subnets {
		if r.Subnet == subnet {
			return r
		}
	}
	return route{}
}

func waitRoute(d *lab.Daemon, subnet, state string, routers int) route {
	return routeTo(d.WaitFor(subnet+" to be "+state, lab.Patience, func(s lab.Status) bool {
		r := routeTo(s, subnet)
		return r.State == state && len(r.Routers) == routers
	}), subnet)
}

func wantBlocked(t *testing.T, from *lab.Host, mirror netip.Addr) {
	t.Helper()
	if seen := seenAs(from, mirror); seen.IsValid() {
		t.Errorf("%s reached %v, as %v", from.Name, mirror, seen)
	}
}

// asService has a daemon take itself for the installed one. test/deploy has the real systemd.
func asService(d *lab.Daemon) *lab.Daemon {
	d.Host.Run("mkdir", "/var/lib/edgevpn")
	d.Env = append(d.Env, "CREDENTIALS_DIRECTORY=/run/credentials/edgevpn.service")
	return d
}
