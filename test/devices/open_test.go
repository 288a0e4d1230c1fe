package devices

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAPhoneBehindANATIsAMember(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.Require("zbarimg", "dig", "dnsmasq")
	upstream := l.Host("upstream", l.Internet())
	upstream.Spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--host-record=www.example.org,203.0.113.7")
	host := l.Host("hub", l.Internet())
	host.Nft(`table inet own { chain input { type filter hook input priority 0; policy drop;
		ct state established,related accept; iifname { lo, edgevpn0 } accept; meta l4proto ipv6-icmp accept; th dport 4001 accept; }; }`)
	firewall := host.Nft("list table inet own")
	hub := host.Start("--port", "4001", "--dns-forward-server", upstream.IPv4().String())
	nas := l.Host("nas", l.NAT(l.Internet(), lab.Ordinary).LAN).Start(hub.Bootstrap())
	serveMirror(nas.Host, 80)
	serveMirror(host, 80)
	if hub.IPv4(); listensForDevices(host) {
		t.Error("the port is open before there is a device")
	}

	image := filepath.Join(host.Dir, "phone.png")
	added := hub.Try("device", "add", "Phone", "--qr", image)
	wantText(t, added.Stderr, "phone.edgevpn.internal is", "can read its traffic", "cannot be shown again")
	wantText(t, added.Stdout, fmt.Sprintf("Endpoint = %v:51820\n", host.IPv4()))
	if scanned := host.Run("zbarimg", "--quiet", "--raw", "--nodbus", image); scanned != strings.TrimSpace(added.Stdout) {
		t.Errorf("the QR code holds\n%s\nand the file is\n%s", scanned, added.Stdout)
	}
	wantText(t, host.Run("stat", "-c", "%a", image, hub.StateFiles("devices.json")[0]), "600\n600")
	p := connect(t, l, "phone", l.NAT(l.Internet(), lab.Symmetric).LAN, added.Stdout)
	serveMirror(p.Host, 80)

	open := wantSeenAs(t, l, call{p.Host, nas.IPv4(), 80}, p.v4)
	wantSeenAs(t, l, call{p.Host, nas.IPv6(), 80}, p.v6)
	wantSeenAs(t, l, call{p.Host, hub.IPv4(), 80}, p.v4)
	wantSeenAs(t, l, call{nas.Host, p.v6, 80}, nas.IPv6())
	wantSeenAs(t, l, call{host, p.v4, 80}, hub.IPv4())
	for _, other := range []*lab.Daemon{nas, hub} {
		p.Copy(other.Host, other.IPv4(), 4<<20)
		other.Host.Copy(p.Host, p.v6, 4<<20)
	}
	p.Run("ping", "-c1", "-Mdo", "-s1392", nas.IPv4().String()) // wg-quick's MTU, which is above the tunnel's
	nas.Host.Run("ping", "-c1", "-s5000", p.v6.String())

	wantText(t, p.Run("dig", "+short", "nas.edgevpn.internal", "www.example.org"), nas.IPv4().String(), "203.0.113.7")
	wantText(t, p.Run("dig", "+short", "+tcp", "@198.51.100.53", "AAAA", "hub.edgevpn.internal"), hub.IPv6().String())
	wantText(t, nas.Host.Run("dig", "+short", "@127.0.0.1", "-p15353", "phone.edgevpn.internal", "phone.edgevpn.internal", "AAAA", "-x", p.v4.String()),
		p.v4.String(), p.v6.String(), "phone.edgevpn.internal.")
	if status := nas.CLI("status"); !regexp.MustCompile(`(?m)^phone +` + p.v4.String() + ` +gateway +via hub `).MatchString(status) {
		t.Errorf("no row for the phone in:\n%s", status)
	}
	if got := row(nas.Status(), "hub").Addresses; len(got) != 2 {
		t.Errorf("the gateway's addresses are %v", got)
	}
	wantText(t, hub.CLI("device", "list"), "connected from 192.0.0.")

	// Nobody takes another's name or address, and the phone sends from none but its own.
	wantFailure(t, nas.Try("device", "add", "phone"), "is taken")
	wantFailure(t, hub.Try("device", "add", "nas"), "is taken")
	wantFailure(t, hub.Try("dns", "add", "phone"), "belong to member phone")
	wantFailure(t, nas.Try("device", "remove", "phone"), "which is hub")
	id := row(nas.Status(), "phone").ID
	if claim(nas, p.v4, id) == nil || claim(hub, nas.IPv4(), id) == nil {
		t.Error("a member has claimed another's address for a device")
	}
	posing := nas.Host.Count("input", fmt.Sprintf("ip saddr %v icmp type echo-request", hub.IPv4()))
	p.Run("ip", "address", "add", hub.IPv4().String(), "dev", "wg0")
	p.Try("ping", "-c1", "-W0.3", "-I", hub.IPv4().String(), nas.IPv4().String())
	p.Run("ip", "address", "delete", hub.IPv4().String()+"/32", "dev", "wg0")
	if posing() > 0 {
		t.Error("the phone has sent as its gateway")
	}

	// An idle phone would not notice a restart for minutes, so the gateway calls it.
	hub.Stop()
	initiations := host.Count("output", "udp sport 51820 @th,64,8 1")
	if hub.Start(); initiations() == 0 {
		t.Error("the gateway has not called the phone")
	}
	wantSeenAs(t, l, call{nas.Host, p.v4, 80}, nas.IPv4())
	if !echoes(open, lab.Patience) {
		t.Error("the connection has not outlasted the gateway's restart")
	}
	private := regexp.MustCompile(`PrivateKey = (\S+)`).FindStringSubmatch(p.config)[1]
	for _, path := range hub.StateFiles("*") {
		if held, _ := os.ReadFile(path); bytes.Contains(held, []byte(private)) || strings.Contains(hub.Log(), private) {
			t.Fatalf("the private key is in %s or in the log", path)
		}
	}

	hub.CLI("device", "remove", "phone.edgevpn.internal")
	if echoes(open, silence) || listensForDevices(host) {
		t.Error("the connection or the port has outlasted the last device")
	}
	waitNoRow(nas, "phone")
	if after := host.Nft("list table inet own"); after != firewall {
		t.Errorf("the firewall was left as\n%s", after)
	}
}

func TestADeviceNeverPassesForItsGateway(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	hub := l.Host("hub", l.Internet()).Start()
	old := l.Host("old", l.Internet()).Daemon(hub.Bootstrap(), "--allow-inbound", "80@"+hub.ID())
	old.Binary = l.Released()
	members := []*lab.Daemon{
		old,
		l.Host("strict", l.Internet()).Daemon(hub.Bootstrap(), "--allow-inbound", "80@"+hub.ID(), "--allow-inbound", "81"),
		l.Host("choosy", l.Internet()).Daemon(hub.Bootstrap(), "--allow-peers", hub.ID()),
	}
	l.StartAll(members...)
	for _, m := range members {
		serveMirror(m.Host, 80, 81)
		wantSeenAs(t, l, call{hub.Host, m.IPv4(), 80}, hub.IPv4())
	}
	added := hub.Try("device", "add", "phone")
	wantText(t, added.Stderr, "until you upgrade them: old.")
	p := connect(t, l, "phone", l.NAT(l.Internet(), lab.Ordinary).LAN, added.Stdout)
	l.WaitSettled(lab.Patience, append(members, hub)...)

	wantSeenAs(t, l, call{p.Host, members[1].IPv4(), 81}, p.v4)
	var calls []call
	var arrivals []func() uint64
	for _, m := range members {
		calls = append(calls, call{p.Host, m.IPv4(), 80}, call{p.Host, m.IPv6(), 80})
		arrivals = append(arrivals, m.Host.Count("input", "tcp dport 80 tcp flags syn"))
	}
	wantShut(t, calls...)
	for i, count := range arrivals {
		if count() > 0 {
			t.Errorf("the phone's packets have entered %s", members[i].Host.Name)
		}
	}
}

func TestADeviceUsesSubnetsAndOnlyItsOwnExit(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	web, office := l.Host("web", l.Internet()), l.LAN(lab.Subnet("192.168.50.0/24"), lab.NoMulticast)
	printer, routing := l.Host("printer", office), l.Host("router", office)
	inside := routing.IPv4()
	routing.Attach(l.Internet())
	serveMirror(web, 80)
	serveMirror(printer, 80)
	router := routing.Start("--advertise-routes", "192.168.50.0/24", "--advertise-exit")
	other := l.Host("other", l.Internet()).Start(router.Bootstrap(), "--advertise-exit")
	// The gateway's own exit holds back all that leaves beside the tunnel, and the phones are not on its LAN.
	home := l.NAT(l.Internet(), lab.Ordinary)
	hub := l.Host("hub", home.LAN).Start(router.Bootstrap(), "--accept-routes", "--exit-node", "router")
	home.Forward(4500, hub.Host, 4500)
	wantSeenAs(t, l, call{hub.Host, printer.IPv4(), 80}, inside)
	hub.WaitFor("both exits", lab.Patience, func(s lab.Status) bool {
		return strings.Contains(s.JSON, `"id":"`+other.ID()+`","state":"available"`) && strings.Contains(s.JSON, `"id":"`+router.ID()+`","state":"in-use"`)
	})

	endpoint := fmt.Sprint("--endpoint=", home.IPv4(), ":4500")
	plain, roaming, abroad := addPhone(t, l, hub, "plain", endpoint), addPhone(t, l, hub, "roaming", endpoint, "--exit"), addPhone(t, l, hub, "abroad", endpoint, "--exit-node", "other")
	for _, p := range []phone{plain, roaming, abroad} {
		wantSeenAs(t, l, call{p.Host, printer.IPv4(), 80}, inside)
	}
	wantSeenAs(t, l, call{roaming.Host, web.IPv4(), 80}, routing.IPv4())
	wantSeenAs(t, l, call{abroad.Host, web.IPv4(), 80}, other.Host.IPv4())
	wantSeenAs(t, l, call{abroad.Host, web.IPv6(), 80}, other.Host.IPv6())
	wantSeenAs(t, l, call{addPhone(t, l, other, "local", "--exit").Host, web.IPv4(), 80}, other.Host.IPv4())

	// A device's own settings get it no exit, and one whose exit has gone gets no other.
	plain.Run("sh", "-ec", `wg set wg0 peer "$(wg show wg0 peers)" allowed-ips 0.0.0.0/0; ip route add `+web.IPv4().String()+" dev wg0")
	other.Stop()
	hub.WaitWarning("device-exit", lab.Patience)
	wantShut(t, call{plain.Host, web.IPv4(), 80}, call{abroad.Host, web.IPv4(), 80})
}
