package services

import (
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAProxyFailsOverToTheOtherExit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, lan := newSite(t, l), l.LAN()
	user, exits := l.Host("user", lan).Start("start"), map[string]*lab.Daemon{}
	launch(user.Host, "proxy")
	if sockets := user.Host.Run("ss", "--no-header", "--listening", "--tcp", "--numeric", "sport = 8080"); !strings.Contains(sockets, "127.0.0.1:8080") {
		t.Errorf("the proxy does not listen on loopback: %s", sockets)
	}
	for _, name := range []string{"one", "two"} {
		h := l.Host(name, lan)
		exits[web.admit(h)] = h.Start("start", "--egress")
	}
	for _, exit := range exits {
		l.WaitSettled(lab.Patience, user, exit)
	}

	first := web.curl(user.Host, httpProxy, "http://site.test/").Stdout
	if exits[first] == nil {
		t.Fatalf("the site saw %q", first)
	}
	web.wantAllKinds(user.Host, first)

	// The exit's lease has far to run, so the proxy must find out by itself, and no request may fail.
	exits[first].Kill()
	delete(exits, first)
	for second, exit := range exits {
		start := time.Now()
		web.wantAllKinds(user.Host, second)
		if took := time.Since(start); took > promptly {
			t.Errorf("failing over took %v", took)
		}
		exit.Stop()
	}
	if r := web.curl(user.Host, httpProxy, "http://site.test/"); !strings.Contains(r.Stderr, "503") {
		t.Errorf("with no exit left: %v", r)
	}
}

func TestAnExitGuardsWhatIsNearIt(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web := newSite(t, l)
	exit, user := pair(l)
	public := web.admit(exit.Host)
	// The site doubles as a neighbour with a private and a link-local address.
	for h, last := range map[*lab.Host]string{web.Host: "1", exit.Host: "2"} {
		h.Run("ip", "address", "add", "172.20.7."+last+"/24", "dev", h.Link().Name)
		h.Run("ip", "address", "add", "169.254.7."+last+"/24", "dev", h.Link().Name)
	}
	// And as one with a public address that the exit knows by a route alone.
	for _, address := range []string{"192.0.2.9", "2001:db8:9::9"} {
		web.Run("ip", "address", "add", address, "dev", web.Link().Name)
		exit.Host.Run("ip", "route", "add", address, "dev", exit.Host.Link().Name)
	}
	var reached []*atomic.Int32
	for _, h := range []*lab.Host{exit.Host, user.Host, web.Host} {
		reached = append(reached, serveHTTP(t, h.Listen("tcp", ":81")))
	}
	launch(user.Host, "proxy", "--exit", "a")
	restart := func(args ...string) {
		exit.Args = args
		exit.Restart()
		l.Wait("the exit", lab.Patience, web.sees(user.Host, public))
	}
	wantRefused := func(host, class string) {
		t.Helper()
		url := "http://" + host + ":81/"
		if r := web.curl(user.Host, httpProxy, url); !strings.Contains(r.Stderr, "403") || !strings.Contains(r.Stdout, "the exit refuses "+class) {
			t.Errorf("%s as HTTP, which should be refused as %s: %v", url, class, r)
		}
		if r := web.curl(user.Host, httpProxy, "https://"+host+":81/"); !strings.Contains(r.Stderr, "403") {
			t.Errorf("%s by CONNECT: %v", url, r)
		}
		if r := web.curl(user.Host, socksProxy, url); !strings.Contains(r.Stderr, "(2)") {
			t.Errorf("%s by SOCKS5: %v", url, r)
		}
	}

	restart("--egress")
	for host, class := range map[string]string{
		"127.0.0.1": "loopback", "[::1]": "loopback", "0.0.0.0": "loopback", "[::ffff:127.0.0.1]": "loopback", "127-0-0-1.test": "loopback",
		"169.254.7.1": "link-local", "169-254-7-1.test": "link-local",
		"172.20.7.1": "private", "172-20-7-1.test": "private", "[" + web.IPv6().String() + "]": "private",
		public:              "its own addresses",
		web.IPv4().String(): "addresses on its own LAN", "192.0.2.9": "addresses on its own LAN", "[2001:db8:9::9]": "addresses on its own LAN",
		user.IPv4().String(): "addresses on the VPN", "[" + user.IPv6().String() + "]": "addresses on the VPN",
	} {
		wantRefused(host, class)
	}
	for _, count := range reached {
		if count.Load() != 0 {
			t.Fatalf("a guarded server saw %d connections", count.Load())
		}
	}

	restart("--egress", "--egress-allow", "172.20.7.0/24,203.0.113.0/24,127.0.0.1,"+netip.PrefixFrom(user.IPv4(), 4).String())
	for host, source := range map[string]string{"172-20-7-1.test": "172.20.7.2", "127.0.0.1": "127.0.0.1", web.IPv4().String(): public} {
		if r := web.curl(user.Host, socksProxy, "http://"+host+":81/"); r.Stdout != source {
			t.Errorf("the allowed %s: %v", host, r)
		}
	}
	wantRefused("169.254.7.1", "link-local")
	wantRefused("127.0.0.2", "loopback")
	wantRefused(user.IPv4().String(), "addresses on the VPN")
}
