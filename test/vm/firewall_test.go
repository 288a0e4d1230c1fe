//go:build vm

package vm_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

const httpd = " run --detach --name httpd --pull never --restart always --stop-signal KILL --publish 8080:80 busybox:stable httpd -f -h /www"

func TestEveryRoleBesideAFirewall(t *testing.T) {
	t.Parallel()
	const settle = "; until firewall-cmd --state; do sleep 5; done" // a reload can outlast D-Bus's patience
	for _, test := range []struct {
		name    string
		manager manager
		start   string
		reloads []string
		engine  bool // it runs the container httpd, and leaves the host's own ports open
	}{
		{"docker", ifupdown, "systemctl start docker; docker load -i busybox.tar; docker" + httpd, []string{"systemctl restart docker"}, true},
		{"podman", networkd, "podman load -i busybox.tar; podman" + httpd, []string{"podman network reload --all"}, true},
		{"ufw", networkd, "ufw --force enable", []string{"ufw reload"}, false},
		{"firewalld", networkManager, "systemctl start polkit firewalld" + settle, []string{"systemctl kill --signal HUP firewalld" + settle, "systemctl restart firewalld" + settle}, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld(t)
			w.addPackage()
			w.addBusybox()
			nas := w.lab.Host("nas", w.home)
			serve(nas)
			host := w.lab.Host("laptop", w.lab.Internet())
			host.WriteFile("etc/resolv.conf", "nameserver 192.168.99.1\n") // a private server, for which the exit answers
			laptop := host.Start(w.hub.Bootstrap(), "--address", "10.1.0.3/24", "--accept-routes", "--exit-node", "guest")
			w.boot(test.manager)
			w.run("busybox httpd -p 81 -h /etc >/dev/null 2>&1; " + test.start)

			w.step("be a member, a router and an exit")
			w.run("dpkg --install edgevpn.deb; " + w.install() + " --advertise-exit --advertise-routes " + homeSubnet4 + "," + homeSubnet6)
			for _, reload := range append([]string{"true"}, test.reloads...) {
				w.run(reload)
				w.wantMember()
				w.wantRouterAndExit(laptop, nas)
				if test.engine {
					w.fetch(host, "http://"+guestAddress+":8080", "Hello from a container.")
					w.wait(test.name+" exec httpd wget -qO- "+url(w.hub.IPv4()), "from "+guestAddress+".")
				}
				if r := nas.Try("curl", "-fsS", "-m", "3", "http://"+guestLease+":81/hostname"); !test.engine && r.OK() {
					t.Errorf("the firewall has been opened to the LAN: %v", r)
				}
				w.wantNoWarning()
				w.step("all works after " + reload)
			}

			w.step("use an exit")
			w.run("edgevpn install --advertise-exit=false --advertise-routes '' --accept-routes --exit-node hub")
			w.wantMember()
			w.wantInternet(w.hub.Host)
			w.wait(wget+url(w.printer.IPv4()), "from 192.168.50.")
			if test.engine {
				w.wait(test.name+" exec httpd wget -qO- http://web.example", from(w.hub.Host.IPv4()))
			}

			w.step("uninstall")
			w.run("edgevpn uninstall")
			w.wantInternet(w.router)
			if test.engine {
				w.wait(test.name+" exec httpd wget -qO- "+url(w.web.IPv4()), from(w.router.IPv4()))
			}
			if left := w.run("nft list ruleset; if pgrep firewalld; then firewall-cmd --get-active-zones; fi"); strings.Contains(left, "edgevpn") {
				t.Errorf("the firewall is left with\n%s", left)
			}
			w.step("done")
		})
	}
}

// wantRouterAndExit waits until the guest takes the laptop to its home and to the internet, in both families.
func (w *world) wantRouterAndExit(laptop *lab.Daemon, nas *lab.Host) {
	w.t.Helper()
	w.fetch(laptop.Host, url(nas.IPv4()), from(netip.MustParseAddr(guestLease)))
	w.fetch(laptop.Host, url(nas.IPv6()), "from fd00:1ab:1:")
	w.fetch(laptop.Host, url(w.web.IPv4()), from(w.router.IPv4()))
	w.fetch(laptop.Host, url(w.web.IPv6()), from(w.router.IPv6()))
	eventually(w.t, "the exit's resolver", fmt.Sprint(w.web.IPv4()), func() lab.Result {
		return laptop.Host.Try("dig", "+short", "+tries=1", "web.example")
	})
	laptop.Host.Copy(w.web, w.web.IPv4(), 256<<10)
}
