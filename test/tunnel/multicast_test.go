package tunnel

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/ipv4"

	"github.com/mudler/edgevpn/internal/lab"
)

// startMembers starts a member for each list of flags, where the underlay carries no multicast, and waits until each knows all addresses.
func startMembers(l *lab.Lab, flags ...[]string) (all []*lab.Daemon) {
	for i, args := range flags {
		all = append(all, l.Host(string(rune('a'+i)), l.Internet()).Daemon(append(args, fmt.Sprintf("--address=10.1.0.%d/24", i+1))...))
	}
	bootstrap := all[0].Start().Bootstrap()
	for _, d := range all[1:] {
		d.Args = append(d.Args, bootstrap)
	}
	l.StartAll(all[1:]...)
	for _, d := range all[1:] {
		d.IPv4()
	}
	return all
}

func waitJoined(on *lab.Daemon, group string, members ...*lab.Daemon) {
	for _, m := range members {
		on.WaitFor(m.Host.Name+" in "+group, lab.Patience, func(s lab.Status) bool { return s.Joined(m.ID(), group) })
	}
}

func TestAvahiFindsAnotherMembersService(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	m := startMembers(l, []string{"--multicast"}, []string{"--multicast"})
	a, b := m[0], m[1]
	a.IPv4()
	here, there := a.Host.Avahi(), b.Host.Avahi()
	there.Spawn("publish", "--service", "Printer", "_ipp._tcp", "631")
	browser := here.Spawn("browse", "--parsable", "--resolve", "--no-db-lookup", "_ipp._tcp")
	for family, addr := range map[string]netip.Addr{"4": b.IPv4(), "6": b.IPv6()} {
		browser.WaitLog("=;"+device+";IPv"+family+";Printer;_ipp._tcp;local;b.local;", lab.Patience)
		l.Wait("b.local to be "+addr.String(), lab.Patience, func() bool {
			return strings.Contains(here.Try("resolve", "-"+family, "--name", "b.local").Stdout, addr.String())
		})
	}

	// Unicast passes the same interface, also after its settings were changed.
	a.Host.Run("ip", "link", "set", device, "address", "02:00:00:00:00:09", "arp", "on")
	a.WaitLog("has been repaired", lab.Patience)
	waitPath(a, b, "direct")
	a.Host.Copy(b.Host, b.IPv4(), 8<<20)
	b.Host.Copy(a.Host, a.IPv6(), 1<<20)
}

// groupSocket is a UDP socket whose multicast goes by the tunnel.
type groupSocket struct {
	*ipv4.PacketConn
	t      *testing.T
	tunnel *net.Interface
}

func listenGroup(t *testing.T, d *lab.Daemon, address string) groupSocket {
	t.Helper()
	s := groupSocket{PacketConn: ipv4.NewPacketConn(d.Host.ListenPacket("udp4", address)), t: t}
	s.check(d.Host.Do(func() (err error) {
		s.tunnel, err = net.InterfaceByName(device)
		return err
	}))
	s.check(s.SetMulticastInterface(s.tunnel))
	s.check(s.SetControlMessage(ipv4.FlagTTL, true))
	return s
}

func (s groupSocket) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s groupSocket) send(text, to string) {
	s.t.Helper()
	_, err := s.WriteTo([]byte(text), nil, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(to)))
	s.check(err)
}

// expect requires the text to be the next that arrives.
func (s groupSocket) expect(text string) (from string, ttl int) {
	s.t.Helper()
	buffer := make([]byte, 1<<16)
	s.check(s.SetReadDeadline(time.Now().Add(lab.Patience)))
	n, control, source, err := s.ReadFrom(buffer)
	if err != nil || string(buffer[:n]) != text {
		s.t.Fatalf("got %.20q, want %.20q: %v", buffer[:n], text, err)
	}
	return source.String(), control.TTL
}

func TestAGroupReachesOnlyThoseWhoJoinedAndMay(t *testing.T) {
	t.Parallel()
	const group, other = "239.255.255.250", "239.1.2.3"
	l := lab.New(t)
	m := startMembers(l, []string{"--multicast", "--allow-inbound=none"}, []string{"--multicast", "--offload=false"}, []string{"--multicast"}, nil)
	a, b, notJoined, without := m[0], m[1], m[2], m[3]
	sender, member := listenGroup(t, a, a.IPv4().String()+":5000"), listenGroup(t, b, ":1900")
	for _, address := range []string{group, other} {
		member.check(member.JoinGroup(member.tunnel, &net.UDPAddr{IP: net.ParseIP(address)}))
		waitJoined(a, address, b)
	}
	waitJoined(b, "10.1.0.255", a, b) // which shows that b knows a's address
	waitJoined(a, "10.1.0.255", b, notJoined)
	waitJoined(notJoined, "10.1.0.255", a)
	l.WaitSettled(lab.Patience, m...)
	if text := a.CLI("status"); !strings.Contains(text, group) {
		t.Errorf("status does not show the group:\n%s", text)
	}

	// The first packet opens the session. The answer passes a's rules, and a new flow does not.
	for ttl, text := range map[int]string{1: "search", 255: strings.Repeat("fragments", 1000)} {
		sender.check(sender.SetMulticastTTL(ttl))
		sender.send(text, group+":1900")
		from, got := member.expect(text)
		if got != ttl {
			t.Errorf("a TTL of %d arrived as %d", ttl, got)
		}
		listenGroup(t, b, ":0").send("answer", from)
		sender.expect("answer")
	}
	if got := a.Status().Peer(notJoined.ID()).TxBytes; got != 0 {
		t.Errorf("a member that has not joined was sent %d bytes", got)
	}
	member.send("not allowed", "10.1.0.255:5000")
	a.WaitFor("its rules to refuse a broadcast", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_drop_filtered"] > 0 })

	third := listenGroup(t, notJoined, ":1900")
	for _, broadcast := range []string{"10.1.0.255", "255.255.255.255"} {
		sender.send(broadcast, broadcast+":1900")
		member.expect(broadcast)
		third.expect(broadcast)
	}

	// A packet that b's host sends back goes no further.
	b.Host.Nft(`table ip echo { chain in { type filter hook input priority 0; udp dport 1901 dup to ` + other + ` device ` + device + `; }; }`)
	waitJoined(b, other, b)
	sender.check(sender.JoinGroup(sender.tunnel, &net.UDPAddr{IP: net.ParseIP(other)}))
	waitJoined(b, other, a)
	sender.send("echoed", other+":1901")
	b.WaitFor("the copy to be dropped", lab.Patience, func(s lab.Status) bool { return s.Counters["tunnel_drop_source"] > 0 })

	start, before := time.Now(), a.Status().Counters["tunnel_multicast_sent"]
	flooded := a.WaitFor("a flood to be cut", lab.Patience, func(s lab.Status) bool {
		for range 1500 {
			sender.send("flood", group+":9")
		}
		return s.Counters["tunnel_drop_multicast_rate"] > 0
	})
	if sent, most := flooded.Counters["tunnel_multicast_sent"]-before, 1000*(1+time.Since(start).Seconds()); float64(sent) > most {
		t.Errorf("%d packets of a flood were sent, and the limit is %.0f", sent, most)
	}

	member.check(member.LeaveGroup(member.tunnel, &net.UDPAddr{IP: net.ParseIP(group)}))
	a.WaitFor("b to leave", lab.Patience, func(s lab.Status) bool { return !s.Joined(b.ID(), group) })
	if s := a.Status(); s.Peer(without.ID()).TxBytes != 0 || s.Joined(without.ID(), "255.255.255.255") {
		t.Errorf("a member without the flag takes part:\n%v", s)
	}
}
