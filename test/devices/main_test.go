// Package devices checks WireGuard devices with real daemons, the real wg-quick
// and wireguard-go behind NATs, and a stock decoder of QR codes.
package devices

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m, lab.Release) }

// silence is how long nothing must get through to count as blocked.
const silence = time.Second

// phone is a host that runs nothing of ours.
type phone struct {
	*lab.Host
	config string
	v4, v6 netip.Addr
}

var addressLine = regexp.MustCompile(`(?m)^Address = (\S+)/32, (\S+)/128$`)

// connect brings a configuration up on a new host.
func connect(t *testing.T, l *lab.Lab, name string, on *lab.Net, config string) phone {
	t.Helper()
	found := addressLine.FindStringSubmatch(config)
	if found == nil {
		t.Fatalf("no addresses in:\n%s", config)
	}
	p := phone{l.Host(name, on), config, netip.MustParseAddr(found[1]), netip.MustParseAddr(found[2])}
	p.WGQuick(config)
	return p
}

// addPhone adds a device at a gateway, and connects it from behind a NAT of its own.
func addPhone(t *testing.T, l *lab.Lab, gateway *lab.Daemon, name string, args ...string) phone {
	t.Helper()
	return connect(t, l, name, l.NAT(l.Internet(), lab.Symmetric).LAN, gateway.CLI(append([]string{"device", "add", name}, args...)...))
}

// serveMirror tells each client of these ports its address, and then echoes.
func serveMirror(h *lab.Host, ports ...int) {
	for _, port := range ports {
		l := h.Listen("tcp", fmt.Sprint(":", port))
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
}

// call is an attempt to reach a mirror.
type call struct {
	from *lab.Host
	to   netip.Addr
	port uint16
}

func (c call) String() string {
	return fmt.Sprintf("%s to %v", c.from.Name, netip.AddrPortFrom(c.to, c.port))
}

// try returns the connection and the address that the mirror sees, or nil.
func (c call) try() (net.Conn, netip.Addr) {
	ctx, cancel := context.WithTimeout(context.Background(), silence)
	defer cancel()
	conn, err := c.from.DialContext(ctx, "tcp", netip.AddrPortFrom(c.to, c.port).String())
	if err != nil {
		return nil, netip.Addr{}
	}
	_ = conn.SetDeadline(time.Now().Add(lab.Patience))
	line, _ := bufio.NewReader(conn).ReadString('\n')
	seen, _ := netip.ParseAddr(strings.TrimSpace(line))
	return conn, seen
}

// wantSeenAs returns a connection that stays open until the test ends.
func wantSeenAs(t *testing.T, l *lab.Lab, c call, want netip.Addr) (conn net.Conn) {
	t.Helper()
	var seen netip.Addr
	l.Wait("a connection from "+c.String(), lab.Patience, func() bool {
		conn, seen = c.try()
		return conn != nil
	})
	t.Cleanup(func() { _ = conn.Close() })
	if seen != want {
		t.Errorf("%v comes from %v, want %v", c, seen, want)
	}
	return conn
}

func wantShut(t *testing.T, calls ...call) {
	t.Helper()
	var all sync.WaitGroup
	for _, c := range calls {
		all.Go(func() {
			if conn, _ := c.try(); conn != nil {
				_ = conn.Close()
				t.Errorf("%v gets through", c)
			}
		})
	}
	all.Wait()
}

func echoes(c net.Conn, within time.Duration) bool {
	_ = c.SetDeadline(time.Now().Add(within))
	_, _ = c.Write([]byte{1})
	_, err := c.Read(make([]byte, 1))
	return err == nil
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
	if r.Code != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, reason) {
		t.Errorf("want a failure that says %q, got %v", reason, r)
	}
}

// row returns the member of that name in a status, or the zero Peer.
func row(s lab.Status, name string) lab.Peer {
	if i := slices.IndexFunc(s.Peers, func(p lab.Peer) bool { return p.Name == name }); i >= 0 {
		return s.Peers[i]
	}
	return lab.Peer{}
}

func waitRow(d *lab.Daemon, name string) lab.Peer {
	return row(d.WaitFor("a row for "+name, lab.Patience, func(s lab.Status) bool { return row(s, name).ID != "" }), name)
}

func waitNoRow(d *lab.Daemon, name string) {
	d.WaitFor("no row for "+name, lab.Patience, func(s lab.Status) bool { return row(s, name).ID == "" })
}

func listensForDevices(h *lab.Host) bool { return strings.Contains(h.Run("ss", "-uln"), ":51820 ") }

// claim has d write an address's entry for a device, as a gateway does.
func claim(d *lab.Daemon, address netip.Addr, device string) error {
	value, _ := json.Marshal(map[string]any{"PeerID": d.ID(), "Hostname": "stray", "Address": address, "Withheld": true, "Device": device})
	_, err := d.Request("PUT", "/api/ledger/machines/"+address.String(), string(value))
	return err
}
