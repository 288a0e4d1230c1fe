package deploy_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The users' commands begin so.
const (
	asOperator = "setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/home/operator "
	asStranger = "setpriv --reuid 1001 --regid 1001 --clear-groups env HOME=/home/stranger "
)

func (m machine) addUsers() {
	m.run(`printf 'operator:x:1000:1000::/:/bin/sh\nstranger:x:1001:1001::/:/bin/sh\n' >>/etc/passwd; chmod a+rX / /etc /etc/passwd /usr/local /usr/local/bin`)
}

// hostState is all that a node changes on its host.
const hostState = "ip -brief link | cut -d' ' -f1; ip rule; ip -6 rule; ip route show table all; nft list ruleset; cat /etc/hosts"

func TestAnOperatorRunsANodeWithAnExit(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	l.Require("curl", "dpkg-deb")
	lan := l.LAN()
	gateway := l.Host("gateway", lan)
	gateway.Attach(l.Internet())
	web := l.Host("web", l.Internet())
	gateway.Start("--address", "10.1.0.1/24", "--advertise-exit")
	m := boot(t, l, l.Host("laptop", lan, lab.IPv4Only))
	asFound := m.run(hostState)
	wantDown := func(when string) {
		t.Helper()
		if now := m.run(hostState); now != asFound {
			t.Fatalf("%s, the host has\n%s\nand it had\n%s", when, now, asFound)
		}
		m.want(asOperator+"edgevpn status", 1, "this node is down")
	}

	m.want("./edgevpn up </dev/null", 1, "no token or invite")
	m.want("./edgevpn up --operator nobody2 <token", 1, "no user")
	m.want("./edgevpn up --address 10.1.0.2/24 <token", 0, "laptop is up, at 10.1.0.2 and as laptop.edgevpn.internal")
	pid := m.run("systemctl show -P MainPID edgevpn")
	m.want("edgevpn up; edgevpn up --address 10.1.0.2/24 --token-file token", 0, "laptop is up")
	m.want("edgevpn -g -b | edgevpn up", 1, "another network's token")

	m.addUsers()
	m.want(asOperator+"edgevpn down", 1, "sudo")
	m.run("edgevpn set --operator operator")
	m.want(asStranger+"edgevpn down", 1, "sudo")
	for _, refused := range []string{
		"set --operator stranger", "set --reset operator", "set --egress --egress-allow 127.0.0.1",
		"set --dns-forward-server 127.0.0.1:5300", "ledger put a b c", "ledger list", "invite",
	} {
		m.want(asOperator+"edgevpn "+refused, 1, "an operator may")
	}
	const curl = "curl -sS --unix-socket /run/edgevpn/operator.sock "
	m.want(asOperator+curl+"-H 'Connection: Edgevpn-Operator' -H 'Edgevpn-Operator;' http://localhost/api/mesh", 0, "an operator may")
	m.want(asOperator+curl+`-X PATCH -d '{"set":{"flow-log":"/etc/motd"}}' http://localhost/api/settings`, 0, "cannot change")
	m.want("! "+asStranger+curl+"http://localhost/api/status", 0, "curl: (")

	m.WaitPing(netip.MustParseAddr("10.1.0.1"), lab.Patience)
	const complete = `bash -c '. <(edgevpn completion bash); COMP_WORDS=(edgevpn set --exit-node = g) COMP_CWORD=4; _edgevpn; echo "<$COMPREPLY>"' | grep '<gateway>'`
	l.Wait("the exit to be offered", lab.Patience, func() bool { return m.try(asOperator + complete).OK() })
	m.want(asOperator+"edgevpn set --exit-node gateway; nft list table inet edgevpn.block", 0, "exit-node  gateway  set")
	m.WaitPing(web.IPv4(), lab.Patience)
	const settings = "edgevpn set | grep -v ^note; cat /var/lib/edgevpn/*/vpn-0/settings.json; edgevpn status | grep reload-failed || true"
	before := m.run(settings)
	m.want(asOperator+"edgevpn set --log-level loud --exit-node ''", 1, "--log-level")
	m.want(asOperator+"edgevpn set --dns 192.0.2.1:53 --exit-node ''", 1, "192.0.2.1") // which the host refuses
	if after := m.run(settings); after != before {
		t.Errorf("refused changes have turned\n%s\ninto\n%s", before, after)
	}
	m.want("systemctl show -P MainPID edgevpn", 0, pid)

	m.want(asOperator+"EDGEVPNTOKEN=$(edgevpn -g -b) edgevpn down", 1, "sudo")
	m.want(asOperator+"EDGEVPNTOKEN=$(cat token) edgevpn down", 0, "until `edgevpn up`")
	wantDown("after down")
	m.run("mkdir -p /etc/systemd/system/lab.target.wants; ln -s ../edgevpn.service /etc/systemd/system/lab.target.wants/")
	m.Halt()
	m.PowerOn()
	m.run("systemctl start edgevpn edgevpn-block") // which waits for both
	wantDown("after a reboot")
	pid = m.run("rm /usr/local/bin/edgevpn; systemctl show -P MainPID edgevpn")
	m.installPackage()
	l.Wait("the package's restart", lab.Patience, func() bool {
		return m.try("test $(systemctl show -P MainPID edgevpn) != " + pid + "; systemctl is-active edgevpn").OK()
	})
	wantDown("after an upgrade")

	m.want(asOperator+"edgevpn set --dns 192.0.2.1:53", 0, "nothing is in effect until `edgevpn up`")
	m.want(asOperator+"edgevpn up", 1, "down again")
	wantDown("after a start that failed")
	m.want(asOperator+"edgevpn set --reset dns; "+asOperator+"edgevpn up", 0, "laptop is up")
	m.WaitPing(web.IPv4(), lab.Patience)

	// Root needs no daemon to go down, and has the last word on the exit.
	m.run("systemctl stop edgevpn; nft list table inet edgevpn.block; edgevpn down")
	wantDown("after down with no daemon")
	m.want("edgevpn up --exit-node '' --operator ''; edgevpn set | grep exit-node | xargs", 0, "exit-node - file")
	m.want(asOperator+"edgevpn down", 1, "sudo")
}

func TestUpWithInvitesAndInstances(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	lan := l.LAN()
	m := boot(t, l, l.Host("server", lan))
	m.want("./edgevpn network create >managed; EDGEVPNTOKEN=$(cat managed) ./edgevpn up --subnet 10.1.0.0/24", 0, "server is up")
	m.run("edgevpn invite >invite")
	m.want("edgevpn up --instance first --name first --address 10.2.0.1/24 <invite", 0, "sudo edgevpn status --instance first")
	m.want("edgevpn up --instance first --token-file invite", 0, "first is up")
	m.want("edgevpn up --instance second --token-file invite", 1, "ask an admin for a new one")
	m.want("echo $(ls /etc/edgevpn; systemctl is-active edgevpn@second || systemctl is-enabled edgevpn@second).", 0,
		"edgevpn.env edgevpn.token first.env first.token inactive disabled.")
	m.want("edgevpn up --instance second --wait 0s <managed", 1, "the token alone does not admit")

	// What is set for one network, or fails there, leaves the others alone.
	m.addUsers()
	m.run("edgevpn set --instance first --operator operator --log-level debug")
	m.want("edgevpn set | grep -e log-level -e operator | xargs", 0, "log-level info default operator - default")
	m.want(asOperator+"edgevpn down", 1, "sudo")
	m.want("edgevpn up --instance first --name renamed --dns 192.0.2.1:53", 1, "nothing was changed")
	if status := m.run(asOperator + "edgevpn status --instance first"); !strings.Contains(status, "evpn-first") || strings.Contains(status, "renamed") {
		t.Errorf("after a start that failed, the status is\n%s", status)
	}
	m.want(asOperator+"edgevpn down --instance first; edgevpn health", 0, "`edgevpn up --instance first`.\nok")
}

func TestUpDownAndSetWithoutSystemd(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Large)
	d := l.Host("box", l.LAN()).Start("--log-level", "info")
	want := func(line string, code int, text string) {
		t.Helper()
		result := d.Host.Try(d.Binary, append(strings.Fields(line), "--state-dir", d.StateDir)...)
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
			t.Fatalf("%s: want exit code %d and %q, got %v", line, code, text, result)
		}
	}
	want("set --log-level debug", 1, "command line")
	want("set --exit-node nowhere", 1, `no live member is called "nowhere"`)
	want("set --egress", 0, "true")
	want("down", 0, "This node is down")
	if links := d.Host.Run("ip", "-brief", "link"); strings.Contains(links, "edgevpn") {
		t.Errorf("the host still has\n%s", links)
	}
	want("up", 0, "box is up")
	want("ledger list egress", 0, "box")
	d.Stop()
	if result := d.Host.Try(d.Binary, "up", "--token", l.Token()); result.OK() || !strings.Contains(result.Stderr, "does not run systemd") {
		t.Errorf("up with no daemon: %v", result)
	}
	d.Start()
	want("set", 0, "true")
	want("ledger list egress", 0, "box")
}
