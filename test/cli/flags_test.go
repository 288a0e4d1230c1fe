package cli

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// Each test here gives flags a value that is not their default, and looks for what only that value brings about.

func TestAStaticPeerTableAloneRoutesAndAdmits(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	listed, unlisted := l.Host("listed", lan).Daemon("--address", "10.1.0.1/24"), l.Host("unlisted", lan).Daemon("--address", "10.1.0.2/24")
	l.StartAll(listed, unlisted)
	unclaimed := netip.MustParseAddr("10.1.0.9")
	table := fmt.Sprintf("10.1.0.1:%[1]s,%[2]s:%[1]s", listed.ID(), unclaimed)
	static := l.Host("static", lan).Start("--address", "10.1.0.3/24", "--static-peertable", table)
	l.WaitSettled(lab.Patience, listed, unlisted, static)
	static.Host.WaitPing(listed.IPv4(), lab.Patience)

	// wantDropped pings until a daemon has counted some of the pings as dropped for that reason.
	wantDropped := func(from *lab.Daemon, to netip.Addr, by *lab.Daemon, reason string) {
		counter := "tunnel_drop_" + reason
		before, pinger := by.Status().Counters[counter], from.Host.StartPing(to, 20*time.Millisecond)
		by.WaitFor(fmt.Sprint(counter, " for pings to ", to), lab.Patience, func(s lab.Status) bool {
			return s.Counters[counter] > before+10 || pinger.Stats().Received > 0
		})
		if stats := pinger.Stop(); stats.Received > 0 {
			t.Errorf("%s reaches %v", from.Host.Name, to)
		}
	}
	wantDropped(static, unlisted.IPv4(), static, "no_route")
	wantDropped(unlisted, static.IPv4(), static, "source")
	wantDropped(unlisted, static.IPv6(), static, "source")
	wantDropped(static, unclaimed, listed, "destination")
}

func TestTheTunnelHeedsItsFlags(t *testing.T) {
	t.Parallel()
	l, a, b := pair(t, "--rekey-interval", "500ms", "--concurrency", "3")
	if queues := b.Host.Run("sh", "-c", "ls /sys/class/net/edgevpn0/queues | grep -c tx"); queues != "3" {
		t.Errorf("the interface has %s queues", queues)
	}
	a.Host.StartPing(b.IPv4(), 20*time.Millisecond)
	l.Wait("a change of keys", lab.Patience, func() bool {
		return a.Status().Counters["tunnel_rekeys"]+b.Status().Counters["tunnel_rekeys"] > 0
	})
}

func TestTheHostIsLeftToItsUserWhereTheFlagsSaySo(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	// start returns a daemon behind a router, and the count of its questions by NAT-PMP and UPnP.
	start := func(name string, args ...string) (*lab.Daemon, func() uint64) {
		h := l.Host(name, l.NAT(l.Internet(), lab.Ordinary).LAN)
		asked := h.Count("output", "udp dport { 5351, 1900 }")
		return h.Start(append(args, "--address", "10.1.0.1/24")...), asked
	}
	manual, askedByManual := start("manual", "--bootstrap-iface=false", "--dns-split=false", "--natmap=false")
	usual, askedByUsual := start("usual")
	l.Wait("a question to the router", lab.Patience, func() bool { return askedByUsual() > 0 })
	usual.WaitLog("systemd-resolved", lab.Patience)

	for d, want := range map[*lab.Daemon]bool{usual: true, manual: false} {
		if device := d.Host.Run("ip", "address", "show", "edgevpn0"); strings.Contains(device, "10.1.0.1/24") != want {
			t.Errorf("the interface of %s is\n%s", d.Host.Name, device)
		}
	}
	if askedByManual() > 0 {
		t.Error("--natmap=false asks the router")
	}
	if strings.Contains(manual.Log(), "systemd-resolved") {
		t.Error("--dns-split=false looks for systemd-resolved")
	}
}

func TestABlacklistedAddressGetsNoLink(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	barred, welcome := l.Host("barred", l.Internet(), lab.IPv4Only), l.Host("welcome", l.Internet(), lab.IPv4Only)
	hub := l.Host("hub", l.Internet()).Start("start", "--blacklist", barred.IPv4().String())
	outside := barred.Start("start", hub.Bootstrap())
	l.Wait("the dial to fail", lab.Patience, func() bool {
		s := outside.Status()
		return s.Warning("bootstrap-unreachable") != "" || len(s.Peers) > 0
	})
	if peers := hub.Status().Peers; len(peers)+len(outside.Status().Peers) > 0 {
		t.Errorf("they have met: %+v", peers)
	}
	l.WaitSettled(lab.Patience, hub, welcome.Start("start", hub.Bootstrap()))
}

func TestAutoCleanTakesADeadPeerOffTheTrustZone(t *testing.T) {
	t.Parallel()
	const gone = "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	l := lab.New(t)
	h := l.Host("a", l.LAN())
	d := h.Daemon("start", "--peerguard", "--peergate-autoclean", "--peergate-interval", "1")
	d.Args = append(d.Args, "--peergate-auth", `{"ecdsa":{"private_key":"`+d.CLI("peergater", "ecdsa-genkey", "--privkey")+`"}}`)
	d.Start().CLI("ledger", "put", "trustzone", gone, "ok")
	l.Wait("the entry to go", lab.Patience, func() bool { return strings.Contains(d.Try("ledger", "get", "trustzone", gone).Stderr, "no key") })
}

func TestTheAPIOnAUnixSocketHasTheModeGiven(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("curl")
	h := l.Host("a", l.LAN())
	for variable, want := range map[string]os.FileMode{"": 0o660, "0600": 0o600} {
		path := filepath.Join(h.Dir, "api"+variable)
		d := h.Daemon("start", "--api", "--api-listen", "unix://"+path)
		d.Env = []string{"APILISTENUNIXMODE=" + variable}
		d.Start()
		l.Wait("the API", lab.Patience, func() bool {
			return strings.Contains(curl(h, "--unix-socket", path, "http://localhost/api/summary"), d.ID())
		})
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("the socket: %v, %v; want mode %v", info, err, want)
		}
	}
}

func TestTheProxyAsksForItsPassword(t *testing.T) {
	t.Parallel()
	const password = "0123456789abcdef"
	l := lab.New(t)
	l.Require("curl")
	h := l.Host("a", l.LAN())
	h.Daemon("proxy", "--password", password).Launch().WaitLog("listening", lab.Patience)
	// There is no exit, so a client that is let in gets 503.
	for login, status := range map[string]string{"": "407", "me:wrong@": "407", "me:" + password + "@": "503"} {
		if got := curl(h, "--proxy", "http://"+login+"127.0.0.1:8080", "http://site.test/"); !strings.HasSuffix(got, status) {
			t.Errorf("the login %q gets %q, want %s", login, got, status)
		}
	}
}

func TestZoneServeLimitsWhatStrangersAreTold(t *testing.T) {
	t.Parallel()
	l, owner, server := pair(t, "--zone-listen", "127.0.0.1:53", "--zone-serve", "public.example")
	l.Require("dig")
	ask := func(zone string) string { return server.Host.Try("dig", "-r", "@127.0.0.1", zone, "SOA").Stdout }
	owner.CLI("zone", "create", "private.example")
	l.Wait("the private zone", lab.Patience, func() bool { return server.Try("zone", "show", "private.example").OK() })
	owner.CLI("zone", "create", "public.example")
	l.Wait("the public zone", lab.Patience, func() bool { return strings.Contains(ask("public.example"), "ANSWER: 1") })
	wantWords(t, ask("private.example"), "status: REFUSED")
}
