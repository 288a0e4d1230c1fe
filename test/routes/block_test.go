package routes

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// The host tracks no connections before the daemon starts, so whoever speaks next seems to have opened one.
func TestOfOlderConnectionsOnlyThoseThatOthersOpenedGoOn(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	at := func(h *lab.Host, port uint16) string { return netip.AddrPortFrom(h.IPv4(), port).String() }
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	server, sshd := web.Listen("tcp", ":443"), laptop.Listen("tcp", ":50022")
	accept := func(l net.Listener) net.Conn {
		c, err := l.Accept()
		must(err)
		t.Cleanup(func() { c.Close() })
		return c
	}
	session, shell := web.Dial("tcp", at(laptop, 50022)), accept(sshd)
	download, downloadSource := laptop.Dial("tcp", at(web, 443)), accept(server)
	var mount net.Conn // NFS starts from a reserved port
	must(laptop.Do(func() (err error) {
		mount, err = (&net.Dialer{LocalAddr: &net.TCPAddr{Port: 700}}).Dial("tcp", at(web, 443))
		return err
	}))
	defer mount.Close()
	accept(server)
	video, videoSource := laptop.Dial("udp", at(web, 443)), web.ListenPacket("udp", at(web, 443))
	// No other host can have connected to these.
	laptop.Listen("tcp", "127.0.0.1:700")
	laptop.Listen("tcp", "[::1]:700")
	laptop.ListenPacket("udp", fmt.Sprint("[::1]:", netip.MustParseAddrPort(video.LocalAddr().String()).Port()))

	laptop.Start("--exit-node", "gateway")
	leaks := map[string]func() uint64{}
	for name, c := range map[string]net.Conn{"download": download, "mount": mount, "video": video} {
		leaks[name] = inTheClear(web, laptop, fmt.Sprint("th sport ", netip.MustParseAddrPort(c.LocalAddr().String()).Port()))
	}
	fmt.Fprintln(downloadSource, "more")
	_, err := videoSource.WriteTo([]byte("more\n"), video.LocalAddr())
	must(err)
	for _, c := range []net.Conn{download, video} {
		readLine(c)
		fmt.Fprintln(c, "secret")
	}
	fmt.Fprintln(mount, "secret")
	if fmt.Fprintln(shell, "still here"); readLine(session) != "still here" {
		t.Error("a session on a high port broke")
	}
	for name, leaked := range leaks {
		if leaked() > 0 {
			t.Errorf("the %s goes on beside the tunnel", name)
		}
	}
}

func TestNothingButAStopLiftsTheBlock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, laptop := l.Host("web", l.Internet()), l.Host("laptop", l.Internet())
	serveMirror(web)
	before := settings(laptop)
	env := laptop.WriteFile("env", "EDGEVPNEXITNODE=gateway\n")
	// As a DHCP server can: a public network is said to be on the link, where the router answers for it.
	laptop.Run("ip", "route", "add", web.IPv4().String(), "dev", "eth0")
	router := strings.Fields(laptop.Run("ip", "route", "show", "default"))[2]
	laptop.Run("ping", "-c1", router)
	laptop.Run("ip", "neighbour", "replace", web.IPv4().String(), "dev", "eth0", "lladdr", strings.Fields(laptop.Run("ip", "neighbour", "show", router))[4])
	waitSeenAs(l, laptop, web.IPv4(), laptop.IPv4())
	client := laptop.Start("--env-file", env)
	wantBlocked(t, laptop, web.IPv4())
	laptop.Run("ip", "route", "delete", web.IPv4().String())

	// Once the address is there, nothing else makes the daemon write its table anew.
	const table = "table inet edgevpn-edgevpn0"
	own := client.IPv4().String()
	complete := func() bool { return strings.Contains(laptop.Nft("list "+table), own) }
	l.Wait("the rules", lab.Patience, complete)
	laptop.Nft("flush " + table)
	l.Wait("the rules to be put back", lab.Patience, complete)
	written := laptop.Run("nft", "--handle", "list "+table)
	l.Always("an intact table to be left alone", silence, func() bool { return laptop.Run("nft", "--handle", "list "+table) == written })

	// Settings without the exit, of which the host refuses another.
	leaked := inTheClear(web, laptop, "")
	laptop.Listen("tcp", "127.0.0.1:5300")
	laptop.WriteFile("env", "DNSADDRESS=127.0.0.1:5300\n")
	pinger := laptop.StartPing(web.IPv4(), time.Millisecond)
	client.Signal(syscall.SIGHUP)
	client.WaitWarning("reload-failed", lab.Patience)
	client.Kill()
	laptop.WriteFile("env", "DNSADDRESS=127.0.0.1:5300\nEDGEVPNEXITNODE=gateway\n")
	if code := client.Launch().Wait(lab.Patience); code != 1 {
		t.Errorf("with its DNS port taken, the daemon ended with code %d", code)
	}
	wantBlocked(t, laptop, web.IPv4())
	client.Args, client.Wrapper = []string{"--exit-node", "gateway", "--advertise-routes", office, "--interface", "other1"}, readOnlyParameters()
	for range 2 { // the second finds a table, and no routing rule
		if code := client.Launch().Wait(lab.Patience); code != 1 {
			t.Errorf("unable to turn forwarding on, the daemon ended with code %d", code)
		}
	}

	client.Args, client.Wrapper = []string{"--exit-node", "gateway", "--interface", "other0"}, nil
	client.Start()
	if pinger.Stop(); leaked() > 0 {
		t.Errorf("%d packets left beside the tunnel", leaked())
	}
	client.Stop()
	wantSettings(t, laptop, before)
}

func TestAStoppedServiceStillAnswersVisitorsAndLeavesAnotherNetworkAlone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, server := l.Host("web", l.Internet()), l.Host("server", l.Internet())
	serveMirror(web)
	serveMirror(server)
	session := web.Dial("tcp", netip.AddrPortFrom(server.IPv4(), 80).String())
	readLine(session)
	service := asService(server.Daemon("--exit-node", "gateway", "--address", "10.1.0.1/24"))
	service.Start().Stop()

	wantBlocked(t, server, web.IPv4())
	waitSeenAs(l, web, server.IPv4(), web.IPv4())
	waitSeenAs(l, web, server.IPv6(), web.IPv6())
	if fmt.Fprintln(session, "still here"); readLine(session) != "still here" {
		t.Error("the session that started the service broke")
	}

	// This one even has the same subnet.
	token := l.NewToken()
	far := web.Daemon("--address", "10.1.0.2/24")
	far.Token = token
	near := server.Daemon("--address", "10.1.0.3/24", "--interface", "other0", far.Start().Bootstrap())
	near.Token = token
	near.Start()
	waitSeenAs(l, server, far.IPv4(), near.IPv4())
	near.Stop()
	wantBlocked(t, server, web.IPv4())
}

func TestAServiceWithNothingToBlockLeavesTheFirewallAtRest(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	h := l.Host("server", l.Internet())
	asService(h.Daemon("--userspace")).Start()
	// The kernel numbers the tables as they are made.
	handle := func() (n int) {
		_, text, _ := strings.Cut(h.Run("sh", "-c", "nft add table probe; nft --handle list table probe; nft delete table probe"), "handle ")
		_, _ = fmt.Sscan(text, &n)
		return n
	}
	if first := handle(); first != 1 {
		t.Errorf("%d tables were made", first-1)
	}
}
