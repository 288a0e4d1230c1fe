package managed

import (
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const ssdpGroup = "239.255.255.250"

// groupSocket has joined ssdpGroup on a member's tunnel.
type groupSocket struct {
	*net.UDPConn
	t  *testing.T
	on *lab.Daemon
}

// joinGroup returns a socket that sends to the group by the tunnel, and does not hear itself there.
func (w *world) joinGroup(d *lab.Daemon, port int) groupSocket {
	w.t.Helper()
	s := groupSocket{t: w.t, on: d}
	d.IPv4()
	s.check(d.Host.Do(func() error {
		tunnel, err := net.InterfaceByName("edgevpn0")
		if err == nil {
			s.UDPConn, err = net.ListenMulticastUDP("udp4", tunnel, &net.UDPAddr{IP: net.ParseIP(ssdpGroup), Port: port})
		}
		return err
	}))
	w.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s groupSocket) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("on %s: %v", s.on.Host.Name, err)
	}
}

// sendTo sends a packet to the group, at the other socket's port.
func (s groupSocket) sendTo(other groupSocket) {
	s.t.Helper()
	port := netip.MustParseAddrPort(other.LocalAddr().String()).Port()
	_, err := s.WriteToUDPAddrPort([]byte("hello"), netip.AddrPortFrom(netip.MustParseAddr(ssdpGroup), port))
	s.check(err)
}

// reaches sends to the group until the other socket has it.
func (s groupSocket) reaches(w *world, other groupSocket) {
	s.t.Helper()
	w.Wait(s.on.Host.Name+"'s multicast on "+other.on.Host.Name, lab.Patience, func() bool {
		s.sendTo(other)
		other.check(other.SetReadDeadline(time.Now().Add(pingInterval)))
		_, from, err := other.ReadFromUDPAddrPort(make([]byte, 16))
		return err == nil && from.Addr() == s.on.IPv4()
	})
}

func TestAGuestsMulticastKeepsToTheRules(t *testing.T) {
	onEachPath(t, func(t *testing.T, w *world) {
		web, vault := w.daemon("web", w.invite("--tag", "web"), "--multicast"), w.daemon("strongroom", w.invite(), "--multicast")
		w.join(web, vault)
		w.apply(w.admin, "rules: [{from: tag:partner, to: tag:web, ports: 1900/udp}, {from: tag:web, to: tag:partner, ports: 1902/udp}, {from: any, to: any}]\n")
		w.WaitDistinct(lab.Patience, w.admin, web, vault)
		free := netip.MustParseAddr("10.1.0.1") // by itself a guest may first take one that it cannot know to be taken
		for free == w.admin.IPv4() || free == web.IPv4() || free == vault.IPv4() {
			free = free.Next()
		}
		guest := w.daemon("partner", w.invite("--guest", "--tag", "partner", "--via", w.admin.ID()), "--multicast", "--subnet", free.String()+"/24")
		guest.Start()
		const arrives = `iifname "edgevpn0" `
		guestsOwn := arrives + "ip saddr " + guest.IPv4().String()
		forbidden := map[string]func() uint64{
			"the guest": guest.Host.Count("prerouting", arrives+"udp dport != 1902"),
			"web":       web.Host.Count("prerouting", guestsOwn+" udp dport != 1900"),
			"the vault": vault.Host.Count("prerouting", guestsOwn),
		}
		onWeb, onVault, onGuest := w.joinGroup(web, 1900), w.joinGroup(vault, 1901), w.joinGroup(guest, 1902)
		for d, others := range map[*lab.Daemon][]*lab.Daemon{guest: {web}, web: {guest, vault}, vault: {guest, web}} {
			for _, other := range others {
				d.WaitFor(other.Host.Name+"'s group", lab.Patience, func(s lab.Status) bool { return s.Joined(other.ID(), ssdpGroup) })
			}
		}

		// All three have joined, so only the rules keep each packet from the third.
		onWeb.reaches(w, onVault)
		onVault.reaches(w, onWeb)
		onGuest.sendTo(onVault)
		onGuest.reaches(w, onWeb)
		onWeb.reaches(w, onGuest)
		web.WaitFor("the path to the guest to be "+w.path, lab.Patience, func(s lab.Status) bool {
			onWeb.sendTo(onGuest)
			return s.Peer(guest.ID()).Path == w.path
		})

		for name, packets := range forbidden {
			if n := packets(); n > 0 {
				t.Errorf("%s got %d packets that no rule allows", name, n)
			}
		}
		if sent := vault.Status().Peer(guest.ID()).TxBytes; sent > 0 {
			t.Errorf("the vault has sent the guest %d bytes", sent)
		}
		if known := w.allItKnows(guest); strings.Contains(known, vault.ID()) || strings.Contains(known, "strongroom") {
			t.Errorf("the guest knows of the vault:\n%s", guest.Status())
		}
	})
}
