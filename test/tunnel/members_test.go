package tunnel

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestAnotherTokenGetsNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := startPair(l, lan, lab.IPv6Disabled)
	a.CLI("ledger", "put", "notes", "ours", "private")

	// The outsider knows all that the LAN and the DHT can see, and a member's address.
	network, err := token.Parse([]byte(l.Token()))
	if err != nil {
		t.Fatal(err)
	}
	network.OTP.Crypto = token.Generate(token.DefaultInterval).OTP.Crypto
	outsider := l.Host("outsider", lan, lab.IPv6Disabled).Daemon("--address", addressC, a.Bootstrap())
	outsider.Token = network.Base64()
	answers := outsider.Host.Count("input", fmt.Sprint("ip saddr ", a.Host.IPv4(), " meta pkttype host"))
	intruded := a.Host.Count("input", fmt.Sprint("ip saddr ", ip(addressC)))
	outsider.Start().CLI("ledger", "put", "notes", "theirs", "planted")
	l.Wait("the outsider to reach a member", lab.Patience, func() bool { return answers() > 0 })

	toMember, toOutsider := outsider.Host.StartPing(ip(addressA), 20*time.Millisecond), a.Host.StartPing(ip(addressC), 20*time.Millisecond)
	l.Always("neither side lists the other", 3*time.Second, func() bool {
		return len(outsider.Status().Peers) == 0 && len(a.Status().Peers) == 1 && len(b.Status().Peers) == 1
	})
	if got := toMember.Stats().Received + toOutsider.Stats().Received; got > 0 || intruded() > 0 {
		t.Errorf("%d echoes were answered, and %d of the outsider's packets came in", got, intruded())
	}
	if got := outsider.CLI("ledger", "list"); strings.Contains(got, "private") || strings.Contains(got, ip(addressA).String()) {
		t.Errorf("the outsider's ledger:\n%s", got)
	}
	if got := a.CLI("ledger", "list"); strings.Contains(got, "planted") || strings.Contains(got, ip(addressC).String()) {
		t.Errorf("a member's ledger:\n%s", got)
	}
}

func TestLivePeersAddressCannotBeTaken(t *testing.T) {
	t.Parallel()
	key := ip(addressA).String()
	for name, attempt := range map[string]func(*testing.T, *lab.Host, *lab.Daemon, *lab.Daemon){
		"by mistake": func(t *testing.T, h *lab.Host, _, _ *lab.Daemon) {
			c := h.Start("--address", addressA)
			if got := c.WaitWarning("address-conflict", lab.Patience); !strings.Contains(got, key) {
				t.Errorf("the warning does not name the address: %s", got)
			}
			c.WaitFor("the address to be given up", lab.Patience, func(s lab.Status) bool { return !s.Self.IPv4().IsValid() })
			if got := c.Try("ledger", "delete", "machines", key); got.OK() {
				t.Errorf("deleting another's address: %v", got)
			}
		},
		// Under observe its own ledger lets it write and send anything.
		"by a member that ignores the rules": func(_ *testing.T, h *lab.Host, owner, witness *lab.Daemon) {
			c := h.Start("--address", addressC, "--ownership", "observe")
			c.Host.WaitPing(ip(addressA), lab.Patience)
			// A refused write goes no further than c's neighbours, which may be either of the two.
			refused := func(reason string) {
				counter := "ledger_refused_" + reason
				witness.WaitFor(counter, lab.Patience, func(s lab.Status) bool { return s.Counters[counter]+owner.Status().Counters[counter] > 0 })
			}
			c.CLI("ledger", "put", "machines", key, fmt.Sprintf(`{"PeerID":%q,"Address":%q}`, c.ID(), key))
			refused("taken")
			c.CLI("ledger", "delete", "machines", key)
			refused("not_owner")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			lan := l.LAN()
			a, b := startPair(l, lan)
			l.WaitSettled(lab.Patience, a, b)
			atOwner := a.Host.Count("input", fmt.Sprint("ip saddr ", ip(addressB), " icmp type echo-request"))
			pinger := b.Host.StartPing(ip(addressA), 10*time.Millisecond)

			attempt(t, l.Host("c", lan), a, b)

			pinger.WaitReplies(100, lab.Patience)
			if got := pinger.Stop(); got.Lost > 0 || atOwner() != uint64(got.Sent) {
				t.Errorf("%d echo requests reached the owner: %+v", atOwner(), got)
			}
			for _, d := range []*lab.Daemon{a, b} {
				if got := d.CLI("ledger", "get", "machines", key); !strings.Contains(got, a.ID()) {
					t.Errorf("on %s the address is now %s", d.Host.Name, got)
				}
			}
		})
	}
}

// sum adds up the counters whose names start with prefix.
func sum(counters map[string]uint64, prefix string) (total uint64) {
	for name, count := range counters {
		if strings.HasPrefix(name, prefix) {
			total += count
		}
	}
	return total
}

// sendAs sends a datagram from any source address, the host's or not.
func sendAs(t *testing.T, h *lab.Host, source netip.Addr, to netip.AddrPort, text string) {
	t.Helper()
	dialer := net.Dialer{
		LocalAddr: &net.UDPAddr{IP: source.AsSlice()},
		Control: func(_, _ string, raw syscall.RawConn) (err error) {
			_ = raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
			return err
		},
	}
	err := h.Do(func() error {
		conn, err := dialer.DialContext(t.Context(), "udp", to.String())
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write([]byte(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// receive returns the next datagram's content.
func receive(t *testing.T, in net.PacketConn) string {
	t.Helper()
	if err := in.SetReadDeadline(time.Now().Add(lab.Patience)); err != nil {
		t.Fatal(err)
	}
	buffer := make([]byte, 2000)
	n, _, err := in.ReadFrom(buffer)
	if err != nil {
		t.Fatal(err)
	}
	return string(buffer[:n])
}

func TestForgedSourceAddressIsDropped(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := startPair(l, lan)
	c := l.Host("c", lan).Start("--address", addressC)
	waitPath(c, b, "direct")
	const port = 7
	in := b.Host.ListenPacket("udp", fmt.Sprint(":", port))

	for _, tc := range []struct{ forged, own, to netip.Addr }{
		{a.IPv4(), c.IPv4(), b.IPv4()},
		{a.IPv6(), c.IPv6(), b.IPv6()},
		{netip.MustParseAddr("10.1.0.99"), c.IPv4(), b.IPv4()}, // nobody's
		{a.Host.IPv4(), c.IPv4(), b.IPv4()},                    // of the LAN
	} {
		before := b.Status().Counters[dropSource]
		sendAs(t, c.Host, tc.forged, netip.AddrPortFrom(tc.to, port), "forged")
		b.WaitFor(fmt.Sprint("a packet from ", tc.forged, " to be dropped"), lab.Patience,
			func(s lab.Status) bool { return s.Counters[dropSource] > before })
		sendAs(t, c.Host, tc.own, netip.AddrPortFrom(tc.to, port), "honest")
		if got := receive(t, in); got != "honest" {
			t.Fatalf("posing as %v, the %s datagram arrived", tc.forged, got)
		}
	}
}
