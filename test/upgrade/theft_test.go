package upgrade

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// trio starts a managed network of the released version, whose token comes from
// the given program. It returns its admin, two members, and the first admin key.
func (n *network) trio(creator string) (m1, m2, m3 *lab.Daemon, key string) {
	m1, m2, m3 = n.daemon("m1"), n.daemon("m2"), n.daemon("m3")
	m1.Token = m1.Host.Run(creator, "network", "create", "--state-dir", m1.StateDir)
	m2.Token = m1.Start().CLI("invite", "--uses", "2")
	m3.Token, n.nodes = m2.Token, []*lab.Daemon{m1, m2, m3}
	n.StartAll(m2, m3)
	n.settle()
	m1.CLI("policy", "apply", m1.Host.WriteFile("policy.yaml", "# ours\nrules: [{from: any, to: any, protocol: icmp}]\n"))
	n.settle()
	return m1, m2, m3, filepath.Join(m1.StateFiles("roster.json")[0], "../../admin.key")
}

func (n *network) renew(d *lab.Daemon) {
	d.Stop()
	d.Binary = n.Binary()
	d.Start()
}

// wantOut waits until two members have revoked a key, and work together.
func (n *network) wantOut(stolen, a, b *lab.Daemon) {
	n.t.Helper()
	for _, d := range []*lab.Daemon{a, b} {
		n.Wait(d.Host.Name+" to revoke "+stolen.Host.Name, lab.Patience, func() bool {
			return !strings.Contains(d.CLI("members"), stolen.ID()) && strings.Contains(d.Try("policy", "show").Stdout, "# ours")
		})
	}
	n.WaitSettled(lab.Patience, a, b)
	a.Host.WaitPing(b.IPv4(), lab.Patience)
}

func TestReleasedMembersAgreeWithAnUndo(t *testing.T) {
	n := newNetwork(t)
	m1, m2, m3, key := n.trio(n.Binary())
	n.renew(m2)
	n.settle()
	since := time.Now().Format(time.RFC3339Nano)
	m1.CLI("policy", "apply", m1.Host.WriteFile("policy.yaml", "rules: [{from: any, to: any, ports: 22}]\n"))
	n.settle()
	m1.CLI("revoke", "m3")
	m3.WaitWarning("revoked", lab.Patience)
	m1.Stop()

	undo := []string{"admin", "remove", "--undo", m1.ID(), "--admin-key", key, "--since"}
	if r := m2.Try(append(undo, "1d")...); r.OK() || !strings.Contains(r.Stdout, "not recorded") || !strings.Contains(r.Stderr, "--yes") {
		t.Fatalf("a time before the upgrade gives %v", r)
	}
	m2.CLI(append(undo, since)...)
	n.wantOut(m1, m2, m3)
}

func TestReleasedNetworkGainsARecoverySecret(t *testing.T) {
	n := newNetwork(t)
	m1, m2, m3, _ := n.trio(n.Released())
	n.renew(m1)
	n.renew(m2)
	if urging := m1.WaitWarning("no-recovery-secret", lab.Patience); !strings.Contains(urging, "edgevpn network recovery") {
		t.Errorf("status says %q", urging)
	}
	secret := m2.Host.WriteFile("secret.txt", m1.CLI("network", "recovery"))
	if m1.Try("network", "recovery").OK() || m1.Status().Warning("no-recovery-secret") != "" {
		t.Error("the network can gain another secret, or is urged to")
	}
	m3.Token = m1.CLI("network", "token")
	m3.Restart()
	n.settle()
	invite := []string{"invite", "--user", "ana@example.com"}
	if r := m1.Try(invite...); r.OK() || r.Stdout != "" || !strings.Contains(r.Stderr, m3.ID()) || strings.Contains(r.Stderr, m2.ID()) {
		t.Errorf("an invite that m3 could not enforce gives %v", r)
	}

	if said := m2.CLI("admin", "recover", "m1", "--since", "now", "--recovery-file", secret); !strings.Contains(said, "Upgrade m3") {
		t.Errorf("the member to upgrade is not named:\n%s", said)
	}
	m2.WaitWarning("members-outdated", lab.Patience)
	n.Wait("the outdated member to be cut off", lab.Patience, func() bool { return !m3.Host.Ping(m2.IPv6()) })
	n.renew(m3)
	n.wantOut(m1, m2, m3)
	if left := m2.Status().Warning("members-outdated"); left != "" {
		t.Errorf("after the upgrade: %s", left)
	}
	if m2.CLI(invite...); !strings.Contains(m2.CLI("invite", "list", "--json"), "ana@example.com") {
		t.Error("after the upgrade, the person has no invite")
	}
}
