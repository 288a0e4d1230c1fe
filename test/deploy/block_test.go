package deploy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// home is a laptop under systemd, behind a router with a stock DHCP and DNS
// server. Its exit is also the router of an office. All the while the laptop
// pings the internet, the office and the exit's overlay addresses.
type home struct {
	machine
	lab                  *lab.Lab
	router, web, printer *lab.Host
	exit                 *lab.Daemon
	dhcp, capture        *lab.Process
	gateway4, gateway6   netip.Addr
	flags                string
}

func newHome(t *testing.T) *home {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("dnsmasq", "tcpdump", "dpkg-deb")
	office, lan := l.LAN(lab.Subnet("192.168.50.0/24"), lab.NoMulticast), l.LAN()
	h := &home{lab: l, web: l.Host("web", l.Internet()), printer: l.Host("printer", office), router: l.Host("router", lan)}
	gateway := l.Host("gateway", office)
	gateway.Attach(l.Internet())
	h.exit = gateway.Start("--address", "10.1.0.1/24", "--port", "4001", "--advertise-exit", "--advertise-routes", "192.168.50.0/24")
	h.flags = " --token-file token --address 10.1.0.2/24 --accept-routes --exit-node gateway --dht --mdns=false" +
		" --discovery-bootstrap-peers /dns4/gateway.example/udp/4001/quic-v1/p2p/" + h.exit.ID()

	h.router.Attach(l.Internet())
	h.router.Sysctl("net.ipv4.ip_forward", "1")
	h.router.Sysctl("net.ipv6.conf.all.forwarding", "1")
	h.router.Nft(`table inet home { chain out { type nat hook postrouting priority srcnat; oifname eth1 masquerade; }; }`)
	h.serve("192.168.7.", "3fff:7::")

	laptop := l.Host("laptop", lan)
	laptop.Run("ip", "address", "flush", "eth0", "scope", "global")
	laptop.WriteFile("machine/etc/systemd/network/eth0.network", "[Match]\nName=eth0\n[Network]\nDHCP=yes\n[DHCPv4]\nClientIdentifier=mac\n")
	h.machine = boot(t, l, laptop)
	h.run("mkdir /etc/systemd/system/lab.target.wants; systemctl add-wants lab.target systemd-networkd.service; systemctl start systemd-networkd")
	h.wantLAN()
	return h
}

// serve gives the router's LAN these addresses from now on. Those of IPv6 come by DHCP too.
func (h *home) serve(prefix4, prefix6 string) {
	if h.dhcp != nil {
		h.dhcp.Kill()
	}
	h.gateway4, h.gateway6 = netip.MustParseAddr(prefix4+"254"), netip.MustParseAddr(prefix6+"1")
	h.router.Run("sh", "-ec", fmt.Sprintf("ip address flush eth0 scope global; ip address add %v/24 dev eth0; ip address add %v/64 dev eth0 nodad", h.gateway4, h.gateway6))
	h.dhcp = h.router.Spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--leasefile-ro", "--no-ping", "--interface=eth0", "--dhcp-authoritative",
		"--host-record=gateway.example,"+h.exit.Host.IPv4().String(), "--enable-ra", "--dhcp-option=option:T1,3",
		"--dhcp-range="+prefix4+"50,"+prefix4+"60", "--dhcp-range="+prefix6+"50,"+prefix6+"60")
	h.dhcp.WaitLog("DHCP, IP range", lab.Patience)
}

// wantLAN waits for leases in both families, and for the laptop and the router to reach each other.
func (h *home) wantLAN() {
	h.t.Helper()
	h.run(fmt.Sprintf("echo nameserver %v >/etc/resolv.conf", h.gateway4))
	for _, gateway := range []netip.Addr{h.gateway4, h.gateway6} {
		var leased netip.Addr
		h.lab.Wait(fmt.Sprint("a lease from ", gateway), lab.Patience, func() bool {
			subnet := netip.PrefixFrom(gateway, min(gateway.BitLen()-8, 64))
			fields := strings.Fields(h.Run("ip", "-brief", "address", "show", "eth0", "to", subnet.Masked().String()))
			if len(fields) > 2 {
				leased = netip.MustParsePrefix(fields[2]).Addr()
			}
			return leased.IsValid()
		})
		h.WaitPing(gateway, lab.Patience)
		h.router.WaitPing(leased, lab.Patience)
	}
}

// move takes the laptop to another LAN.
func (h *home) move(prefix4, prefix6 string) {
	h.t.Helper()
	h.run("systemctl stop systemd-networkd.socket systemd-networkd; ip address flush eth0 scope global; ip -6 route flush proto ra; rm -rf /run/systemd/netif/leases/*")
	h.serve(prefix4, prefix6)
	h.run("systemctl start systemd-networkd")
	h.wantLAN()
}

func (h *home) targets() []netip.Addr {
	return []netip.Addr{h.web.IPv4(), h.web.IPv6(), h.printer.IPv4(), h.exit.IPv4(), h.exit.IPv6()}
}

func (h *home) wantTunnel() {
	h.t.Helper()
	for _, to := range h.targets() {
		h.WaitPing(to, lab.Patience)
	}
}

// watch starts the pings, and the capture at the other end of the uplink.
func (h *home) watch() {
	filter := []string{"udp port 9"}
	for _, to := range h.targets() {
		filter = append(filter, fmt.Sprintf("(not arp and dst host %v)", to))
	}
	h.capture = h.router.Spawn("tcpdump", "-Z", "root", "--immediate-mode", "-lnti", "eth0", strings.Join(filter, " or "))
	h.capture.WaitLog("listening on", lab.Patience)
	for _, to := range h.targets() {
		h.StartPing(to, 5*time.Millisecond)
	}
}

// leaks sends one more packet to each target, and returns those that the capture has seen.
func (h *home) leaks() (leaked []netip.Addr) {
	h.t.Helper()
	send := func(to netip.Addr, size int) {
		if c, err := h.DialContext(h.t.Context(), "udp", netip.AddrPortFrom(to, 9).String()); err == nil {
			_, _ = c.Write(make([]byte, size))
			c.Close()
		}
	}
	for _, to := range h.targets() {
		send(to, 1)
	}
	// The capture has caught up once it shows a datagram to the router itself.
	const last = "length 99"
	before := strings.Count(h.capture.Log(), last)
	h.lab.Wait("the capture", lab.Patience, func() bool {
		send(h.gateway4, 99)
		return strings.Count(h.capture.Log(), last) > before
	})
	for _, to := range h.targets() {
		if log := h.capture.Log(); strings.Contains(log, "> "+to.String()+":") || strings.Contains(log, "> "+to.String()+".9:") {
			leaked = append(leaked, to)
		}
	}
	return leaked
}

func (h *home) wantNoLeak(when string) {
	h.t.Helper()
	if leaked := h.leaks(); leaked != nil {
		h.t.Fatalf("%s, packets for %v left in the clear", when, leaked)
	}
}

func (h *home) wantLeaks(when string, want ...netip.Addr) {
	h.t.Helper()
	if got := h.leaks(); !slices.Equal(got, want) {
		h.t.Fatalf("%s, packets leave directly for %v, want %v", when, got, want)
	}
}

// wantOpen also shows that the capture sees what leaks.
func (h *home) wantOpen(when string) {
	h.t.Helper()
	h.wantLeaks(when, h.targets()...)
	if left := h.run("nft list tables; ip rule; ip -6 rule"); strings.Contains(left, "edgevpn") || strings.Contains(left, "fwmark") {
		h.t.Errorf("%s, the host has\n%s", when, left)
	}
}

func (h *home) wantNoRecord() {
	h.t.Helper()
	if left := h.run("ls /var/lib/edgevpn"); strings.Contains(left, "block") {
		h.t.Errorf("the state directory still has\n%s", left)
	}
}

// breakDaemon has the service's later starts fail before the program runs.
func (h *home) breakDaemon() {
	h.run(`mkdir -p /etc/systemd/system/edgevpn.service.d
		printf '[Service]\nExecStartPre=false\nRestart=no\n' >/etc/systemd/system/edgevpn.service.d/broken.conf; systemctl daemon-reload`)
}

func (h *home) mendDaemon() {
	h.run("rm -r /etc/systemd/system/edgevpn.service.d; systemctl daemon-reload")
}

// reboot leaves the kernel's side of the network as a new boot has it, and brings it up with no daemon.
func (h *home) reboot() {
	h.t.Helper()
	h.breakDaemon()
	h.run(`ln -s ../edgevpn.service /etc/systemd/system/lab.target.wants/
		echo flush ruleset >/etc/nftables.conf; systemctl add-wants lab.target nftables.service`)
	h.Halt()
	h.Run("sh", "-ec", "ip link set eth0 down; ip address flush eth0; nft flush ruleset")
	h.PowerOn()
	h.wantLAN()
	h.run(`test $(systemctl show -P ExecMainExitTimestampMonotonic edgevpn-block) -lt $(systemctl show -P ExecMainStartTimestampMonotonic systemd-networkd)
		rm /etc/systemd/system/lab.target.wants/edgevpn.service`)
	h.wantNoLeak("at boot")
	h.mendDaemon()
}

func TestAServiceLeaksNothingUntilItIsTurnedOff(t *testing.T) {
	h := newHome(t)
	h.run("./edgevpn install" + h.flags)
	h.wantTunnel()
	h.watch()

	h.run("systemctl restart edgevpn")
	h.wantTunnel()
	h.wantNoLeak("in a restart")
	h.run("systemctl stop edgevpn")
	h.want("journalctl -u edgevpn", 0, "sudo edgevpn unblock")
	h.want("edgevpn status", 1, "sudo edgevpn unblock")
	h.wantNoLeak("once stopped")
	h.run("nft list ruleset | nft --check --file -") // as people save their firewall
	h.reboot()

	// With the exit's name to look up, and no peer remembered.
	h.run("rm /var/lib/edgevpn/*/vpn-0/peers*; systemctl start edgevpn")
	h.wantTunnel()
	h.breakDaemon()
	h.run("systemctl kill --signal KILL edgevpn")
	h.move("192.168.8.", "3fff:8::")
	renewals := strings.Count(h.dhcp.Log(), "DHCPACK")
	h.lab.Wait("the lease to be renewed", lab.Patience, func() bool { return strings.Count(h.dhcp.Log(), "DHCPACK") > renewals })
	h.wantNoLeak("after a crash and a move")

	// Each part ends when it is turned off, although the daemon does not start.
	h.want("edgevpn install --exit-node ''", 1, "edgevpn unblock")
	h.lab.Wait("the internet", lab.Patience, func() bool { return len(h.leaks()) >= 2 })
	h.wantLeaks("without the exit", h.web.IPv4(), h.web.IPv6())
	h.want("edgevpn install --accept-routes=false", 1, "did not start")
	h.wantLeaks("without routes", h.web.IPv4(), h.web.IPv6(), h.printer.IPv4())
	h.move("10.1.0.", "3fff:9::") // the overlay's own subnet
	h.move("192.168.7.", "3fff:7::")
	h.run("systemctl start edgevpn-block; systemctl reload nftables")
	h.lab.Wait("the block to follow the host's firewall", lab.Patience, func() bool { return h.try("nft list table inet edgevpn.block").OK() })
	h.run("edgevpn uninstall")
	h.wantOpen("once uninstalled")
	h.wantNoRecord()
}

func TestAnUpgradeOfAServiceLeaksNothing(t *testing.T) {
	for _, by := range []string{"install", "package"} {
		t.Run(by, func(t *testing.T) {
			h := newHome(t)
			h.Run("cp", h.lab.Released(), "machine/root/released")
			if by == "package" { // and the released install writes a unit that hides the package's
				h.run("cp released /usr/bin/edgevpn; edgevpn install" + h.flags)
			} else {
				h.run("./released install" + h.flags)
			}
			h.wantTunnel()
			h.watch()
			h.exit.Kill() // so that only the released daemon's routes tell of the office

			remove := "edgevpn unblock"
			if by == "package" {
				h.installPackage()
				remove = "dpkg --remove edgevpn"
			} else {
				h.run("./edgevpn install")
			}
			h.lab.Wait("the new daemon", lab.Patience, func() bool {
				return h.try("cmp edgevpn /proc/$(systemctl show -P MainPID edgevpn)/exe; edgevpn health").OK()
			})
			h.wantNoLeak("in the upgrade")
			h.reboot()
			h.run("systemctl start edgevpn")
			h.breakDaemon()
			h.run("systemctl kill --signal KILL edgevpn; " + remove)
			h.wantOpen("after " + remove)
			if by == "package" {
				h.wantNoRecord()
				h.wantPurge()
				return
			}
			// The daemon is still broken and the router dead, so only the record tells what to close.
			h.want("edgevpn install --exit-node ''", 1, "did not start")
			h.watch()
			h.wantLeaks("at the start after "+remove, h.web.IPv4(), h.web.IPv6())
		})
	}
}

// wantPurge purges the removed package, which must take all that it kept but for an admin key.
func (h *home) wantPurge() {
	h.t.Helper()
	h.want("ls /etc/edgevpn /var/lib/edgevpn/*/vpn-0", 0, "edgevpn.token")
	h.run(`rm -r /etc/systemd/system/edgevpn.service.d; ./edgevpn network create >managed; mkdir /var/lib/edgevpn-backup
		cp token /etc/edgevpn/work.token; cp -a /var/lib/edgevpn /var/lib/edgevpn-work; rm /var/lib/edgevpn-work/*/admin.key`)
	h.want("dpkg --purge edgevpn", 0, "holds a network's admin key")
	const want = "/var/lib/edgevpn /var/lib/edgevpn-backup 1 admin.key"
	if left := h.run("echo $(find /etc /var/lib -name 'edgevpn*' | sort) $(ls /var/lib/edgevpn | wc -l) $(basename /var/lib/edgevpn/*/admin.*)"); left != want {
		h.t.Errorf("a purge leaves %s, want %s", left, want)
	}
}
