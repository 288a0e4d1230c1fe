//go:build vm

package vm_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

const (
	homeSubnet4, homeSubnet6 = "192.168.7.0/24", "fd00:1ab:1::/64"
	officeSubnet             = "192.168.50.0/24"
	guestLease               = "192.168.7.50"
	guestAddress             = "10.1.0.2"
)

// world has the guest in a home, behind a router with a stock DHCP and DNS
// server. The member hub is on the internet: it is the bootstrap peer, an exit,
// and the router of an office. Every web server answers with its client's address.
type world struct {
	*guest
	t                    *testing.T
	lab                  *lab.Lab
	home                 *lab.Net
	router, web, printer *lab.Host // the printer is in the office
	hub                  *lab.Daemon
	// builder makes the guest's /mnt, in its directory "files".
	builder *lab.Host
}

func newWorld(t *testing.T) *world {
	t.Helper()
	if *system == "" || *nfpm == "" {
		t.Fatal("run these tests with make test-vm")
	}
	t.Parallel()
	l := lab.New(t, lab.Large)
	w := &world{t: t, lab: l, home: l.LAN(lab.Subnet(homeSubnet4)), web: l.Host("web", l.Internet()), builder: l.Host("builder", nil)}
	w.builder.WriteFile("files/token", l.Token()+"\n")
	dnsmasq := []string{"--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"}
	w.web.Spawn("dnsmasq", append(dnsmasq, "--local=/#/", fmt.Sprintf("--host-record=web.example,%v,%v", w.web.IPv4(), w.web.IPv6()))...)

	w.router = l.Host("router", w.home)
	w.router.Attach(l.Internet())
	w.router.Sysctl("net.ipv4.ip_forward", "1")
	w.router.Sysctl("net.ipv6.conf.all.forwarding", "1")
	w.router.Nft(`table inet home { chain out { type nat hook postrouting priority srcnat; oifname eth1 masquerade; }; }`)
	w.router.Spawn("dnsmasq", append(dnsmasq, "--server="+w.web.IPv4().String(), "--interface=eth0", "--leasefile-ro", "--no-ping",
		"--dhcp-authoritative", "--dhcp-range="+guestLease+","+guestLease, "--dhcp-range=fd00:1ab:1::,ra-only")...)

	office := l.LAN(lab.Subnet(officeSubnet), lab.NoMulticast)
	w.printer = l.Host("printer", office)
	hub := l.Host("hub", office)
	hub.Attach(l.Internet())
	hub.WriteFile("etc/resolv.conf", fmt.Sprintln("nameserver", w.web.IPv4()))
	w.hub = hub.Start("--address", "10.1.0.1/24", "--port", "4001", "--advertise-exit", "--advertise-routes", officeSubnet)
	for _, host := range []*lab.Host{w.web, w.printer, hub} {
		serve(host)
	}
	return w
}

func serve(host *lab.Host) {
	listener := host.Listen("tcp", ":80")
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { // until the test closes the listener
			client, _, _ := net.SplitHostPort(r.RemoteAddr)
			fmt.Fprintf(w, "from %s.", client)
		}))
	}()
}

func from(client netip.Addr) string { return fmt.Sprintf("from %v.", client) }

func url(server netip.Addr) string { return "http://" + netip.AddrPortFrom(server, 80).String() }

// wget is a command that gives up soon, so that it can be tried again.
const wget = "busybox wget -qO- -T 10 "

// fetch waits until a host of the lab gets text from an address.
func (w *world) fetch(client *lab.Host, address, text string) {
	w.t.Helper()
	eventually(w.t, client.Name+" fetches "+address, text, func() lab.Result { return client.Try("curl", "-fsS", "-m", "5", address) })
}

// bootstrap is the only peer that anything in the guest is told of.
func (w *world) bootstrap() string {
	return fmt.Sprintf("/ip4/%v/udp/4001/quic-v1/p2p/%s", w.hub.Host.IPv4(), w.hub.ID())
}

// install is the command that makes the guest a member.
func (w *world) install() string {
	return "edgevpn install --token-file token --address " + guestAddress + "/24 --discovery-bootstrap-peers " + w.bootstrap()
}

// manager is a way to set up the guest's network.
type manager struct{ name, setUp, restart string }

var (
	// A Debian server, which has no systemd-resolved.
	ifupdown = manager{"ifupdown", `rm /etc/resolv.conf /usr/sbin/resolvconf /etc/network/if-*.d/resolved
		printf 'auto eth0\niface eth0 inet dhcp\n' >/etc/network/interfaces; systemctl enable --no-reload --now networking`,
		"systemctl restart networking"}
	networkd = manager{"networkd", `printf '[Match]\nName=eth0\n[Network]\nDHCP=ipv4\nIPv6AcceptRA=yes\n' >/etc/systemd/network/eth0.network
		systemctl enable --no-reload --now systemd-resolved systemd-networkd`,
		"systemctl restart systemd-networkd; networkctl reload; networkctl reconfigure eth0"}
	networkManager = manager{"NetworkManager", "systemctl enable --no-reload --now systemd-resolved NetworkManager",
		"systemctl restart NetworkManager; nm-online -qs -t 200; nmcli networking off; nmcli networking on"}
)

// boot starts the guest, and waits until it has the internet in both families.
func (w *world) boot(m manager) {
	w.t.Helper()
	w.guest = boot(w.t, w.lab, w.home, filepath.Join(w.builder.Dir, "files"))
	w.run(m.setUp)
	w.wantInternet(w.router)
	w.step("on the network, by " + m.name)
}

// wantInternet waits until the web server sees the guest at the addresses of that host.
func (w *world) wantInternet(through *lab.Host) {
	w.t.Helper()
	w.wait(wget+"http://web.example; "+wget+url(w.web.IPv6()), from(through.IPv4())+from(through.IPv6()))
}

// wantMember waits until the guest and hub reach each other, and the guest knows hub's name.
func (w *world) wantMember() {
	w.t.Helper()
	w.hub.Host.WaitPing(netip.MustParseAddr(guestAddress), patience)
	w.wait(wget+"http://hub.edgevpn.internal; "+wget+url(w.hub.IPv4())+"; "+wget+url(w.hub.IPv6()), "from "+guestAddress+".from fd")
}

// wantNoWarning waits until the guest's daemon has none.
func (w *world) wantNoWarning() {
	w.t.Helper()
	w.wait(`edgevpn status --json | tr -d ' \n'`, `"warnings":[]`)
}
