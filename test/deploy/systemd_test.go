package deploy_test

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The race detector's runtime does not start under the unit's restrictions, so this takes the plain binary.
func TestUnderSystemd(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	peer := l.Host("peer", lan).Start("--address", "10.1.0.2/24")
	m := boot(t, l, l.Host("server", lan))
	address := netip.MustParseAddr("10.1.0.1")
	waitFor := func(command string) {
		t.Helper()
		l.Wait(command, lab.Patience, func() bool { return m.try(command).OK() })
	}

	m.want("./edgevpn install", 1, "no token")
	m.want("./edgevpn install --token-file token --address nonsense", 1, "--address")
	m.want("ls /etc/edgevpn", 2, "No such file")
	m.want(`./edgevpn install --token-file token --address 10.1.0.1/24 --name 'my "nas"'`, 0, "edgevpn.service is running")
	m.want("edgevpn status", 0, `my "nas"`) // at once, since the unit waits for the daemon's word
	peer.Host.WaitPing(address, lab.Patience)
	peer.Host.Copy(m.Host, address, 1<<20)
	m.want(`echo "modes: $(stat -c %a /etc/edgevpn/* | sort -u | xargs)."`, 0, "modes: 600.")
	m.want("systemctl is-enabled edgevpn", 0, "enabled")
	m.want("grep CapEff /proc/$(systemctl show -P MainPID edgevpn)/status", 0, "0000000000001400")
	m.want("systemctl show edgevpn | grep -cF $(tr -d '\\r' <token)", 1, "0")

	// The sandbox lets it keep the names, also in a file that an editor has replaced.
	waitFor("getent hosts peer.edgevpn.internal")
	m.run("sed -i /peer/d /etc/hosts")
	waitFor("getent hosts peer.edgevpn.internal")

	pid := m.run("systemctl show -P MainPID edgevpn")
	m.run("echo EDGEVPNLOGLEVEL=loud >>/etc/edgevpn/edgevpn.env; systemctl reload edgevpn")
	waitFor("edgevpn status | grep reload-failed")
	m.run("sed -i s/loud/debug/ /etc/edgevpn/edgevpn.env; echo EGRESS=true >>/etc/edgevpn/edgevpn.env; systemctl reload edgevpn")
	waitFor("edgevpn ledger list egress | grep nas")
	m.want("systemctl show -P MainPID edgevpn", 0, pid)

	// Installing again needs no token, and keeps the identity and the other settings.
	id := m.run("edgevpn status | grep ^id")
	m.run("edgevpn install --name renamed")
	m.want("edgevpn status", 0, id)
	m.want("edgevpn status", 0, "renamed")
	peer.Host.WaitPing(address, lab.Patience)

	// A second network, beside the first.
	m.run("edgevpn -g -b >second")
	m.want("edgevpn install --token-file second", 1, "another network's token")
	m.want("edgevpn install --token-file second --instance work --address 10.2.0.1/24", 0, "status --instance work")
	m.want("edgevpn status --state-dir /var/lib/edgevpn-work", 0, "evpn-work")

	m.want("systemctl is-active edgevpn-block@work; nft list table inet edgevpn-work.block", 0, "10.2.0.0/24")

	for _, unit := range []string{"edgevpn.service", "edgevpn@work.service"} {
		if complaints := m.run("systemd-analyze verify --man=no " + unit); complaints != "" {
			t.Errorf("systemd-analyze verify %s: %s", unit, complaints)
		}
		report := m.run("systemd-analyze security --offline=yes --threshold=25 /etc/systemd/system/" + strings.Replace(unit, "work", "", 1))
		t.Log(report[strings.LastIndexByte(report, '\n')+1:])
	}

	// The watchdog replaces a daemon that hangs.
	m.run(`mkdir /etc/systemd/system/edgevpn.service.d; printf '[Service]\nWatchdogSec=4\nRestartSec=0\n' >/etc/systemd/system/edgevpn.service.d/quick.conf
		systemctl daemon-reload; systemctl restart edgevpn; systemctl kill -s STOP edgevpn`)
	waitFor("journalctl -u edgevpn | grep 'Watchdog timeout'")
	peer.Host.WaitPing(address, lab.Patience)

	m.run("edgevpn uninstall; edgevpn uninstall --instance work --purge")
	m.want("{ ip link; nft list tables; cat /etc/hosts; } | grep -c vpn", 1, "0")
	m.want("ls /etc/systemd/system/edgevpn*.service /etc/systemd/system/*/edgevpn*.service 2>/dev/null | wc -l", 0, "0")
	m.want("echo /etc/edgevpn/* /var/lib/edgevpn*.", 0, "/etc/edgevpn/edgevpn.env /etc/edgevpn/edgevpn.token /var")
	m.want("ls /var/lib/edgevpn-work", 2, "No such file")
	m.run("edgevpn install")
	m.want("edgevpn status", 0, id)

	// Another network's admin key, in the same state directory, outlasts a purge.
	m.run("edgevpn network create >managed; edgevpn uninstall --purge")
	m.want("ls /etc/edgevpn | wc -l; ls /var/lib/edgevpn | wc -l; basename /var/lib/edgevpn/*/admin.key", 0, "0\n1\nadmin.key")

	// That network's first node, and a newcomer whose token is an invite.
	m.run("edgevpn install --token-file managed; edgevpn invite >invite; edgevpn install --instance guest --token-file invite --name newcomer")
	waitFor("edgevpn members | grep 'newcomer.*live'")

	// The network's root goes with the last of its services.
	l.Require("update-ca-certificates")
	const roots = "/usr/local/share/ca-certificates"
	m.run("mkdir -p /etc/ssl/certs " + roots + "; touch /etc/ca-certificates.conf; edgevpn ca install; edgevpn uninstall --instance guest")
	m.want("ls "+roots, 0, ".internal.crt")
	m.want("edgevpn uninstall --purge", 0, "trusts no root")
	m.want("{ ls "+roots+" /etc/ssl/certs; } | grep -c edgevpn", 1, "0")
}

func TestAServiceKeepsItsSecretsAndLeavesNothingOpen(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("dpkg-deb", "update-ca-certificates")
	m := boot(t, l, l.Host("server", l.LAN()))
	m.Nft(`table inet host { chain input { type filter hook input priority filter; policy drop; iifname lo accept; }; }`)
	check := func(command, want string) {
		t.Helper()
		if got := m.run(command); got != want {
			t.Errorf("%s: got %q, want %q", command, got, want)
		}
	}

	// Neither the modes of files that were put there by hand nor the umask count.
	m.run(`umask 022; mkdir /etc/edgevpn /etc/systemd/system/edgevpn.service.d; printf '[Service]\nRestart=no\n' >/etc/systemd/system/edgevpn.service.d/once.conf
		cat token >/etc/edgevpn/edgevpn.token; touch /etc/edgevpn/edgevpn.env
		umask 077; ./edgevpn install --address 10.1.0.1/24`)
	check("echo $(stat -c %a /etc/edgevpn/* /etc/systemd/system/edgevpn.service /usr/local/bin/edgevpn)", "600 600 644 755")

	// systemd must not read the settings: it would log a line that it does not take, and pass on a comment as part of a value.
	m.run(`printf 'export APITOKEN=hush-hush-hush-hush\r\nEDGEVPNMTU=1300 # for the hotel\r\n' >>/etc/edgevpn/edgevpn.env; systemctl restart edgevpn`)
	check("ip link show edgevpn0 | grep -o 'mtu [0-9]*'; journalctl --sync; journalctl | sed -n /hush/p", "mtu 1300")

	const roots = "/usr/local/share/ca-certificates"
	m.run("edgevpn network create --state-dir /var/lib/edgevpn-work >managed; edgevpn install --instance work --token-file managed --address 10.2.0.1/24")
	l.Wait("both nodes to be ready", lab.Patience, func() bool { return m.try("edgevpn health && edgevpn health --instance work").OK() })
	m.run("mkdir -p /etc/ssl/certs " + roots + "; touch /etc/ca-certificates.conf; edgevpn ca install --instance work")
	m.run("edgevpn device add phone --endpoint " + m.IPv4().String())
	m.want("nft list table inet host", 0, "port 51820")

	// The package is removed after a crash.
	m.run("systemctl kill --signal KILL edgevpn; rm /usr/local/bin/edgevpn")
	l.Wait("the daemon to end", lab.Patience, func() bool { return m.try("systemctl is-failed edgevpn").OK() })
	m.installPackage()
	m.run("dpkg --remove edgevpn")
	check("nft list table inet host | sed -n /edgevpn/p", "")
	check("ls "+roots+" /etc/ssl/certs | sed -n /edgevpn/p", "")
}

func TestTheTemplateIsTheUnitWithOtherNames(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile("../../deploy/systemd/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	unnamed := strings.NewReplacer(" network %i", "", "Environment=IFACE=evpn-%i\n", "", " --instance %i", "", "@%i", "", "edgevpn-%i", "edgevpn", "%i", "edgevpn")
	for _, unit := range []string{"edgevpn", "edgevpn-block"} {
		if got, want := unnamed.Replace(read(unit+"@.service")), read(unit+".service"); got != want {
			t.Errorf("the template, without its instance, is\n%s\nand the unit is\n%s", got, want)
		}
	}
}
