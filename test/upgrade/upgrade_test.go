package upgrade

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestAnOpenNetwork(t *testing.T) {
	n := newNetwork(t)
	first := n.daemon("a")
	token := first.CLI("-g", "-b")
	first.Token = token
	n.nodes = []*lab.Daemon{first.Start(), n.daemon("b", first.Bootstrap()), n.daemon("c", first.Bootstrap())}
	for _, d := range n.nodes[1:] {
		d.Token = token
		d.Start()
	}
	n.settle()
	n.makeZone()
	published := netip.MustParseAddr("192.0.2.7")
	n.nodes[1].CLI("dns", "add", "wiki", "A", published.String())

	n.upgrade([]int{1, 0, 2}, func() {
		for _, d := range n.nodes {
			n.wantName(d, "wiki", published)
		}
	})
}

const policy = `# Version %d.
rules:
  - {from: tag:staff, to: any}
  - {from: a, to: any}
  - {from: tag:guest, to: %s, protocol: icmp}
grants:
  addresses: {10.7.0.5: b}
  names: {db: b}
  zones: {corp.example: a}
settings:
  subnet: 10.7.0.0/24
`

func TestAManagedNetwork(t *testing.T) {
	t.Parallel()
	for name, order := range map[string][]int{"admin first": {0, 1, 2}, "admin last": {2, 1, 0}} {
		t.Run(name, func(t *testing.T) { upgradeManaged(newNetwork(t), order) })
	}
}

func upgradeManaged(n *network, order []int) {
	admin := n.daemon("a")
	admin.Token = admin.CLI("network", "create")
	n.nodes = []*lab.Daemon{admin.Start()}
	join := func(name, invite, binary string) *lab.Daemon {
		d := n.daemon(name)
		d.Token, d.Binary = invite, binary
		d.Start().IPv4()
		n.WaitSettled(lab.Patience, append(slices.Clone(n.nodes), d)...)
		return d
	}
	staff := admin.CLI("invite", "--tag", "staff", "--uses", "2")
	n.nodes = append(n.nodes, join("b", staff, n.Released()))
	n.nodes = append(n.nodes, join("c", staff, n.Released()))
	version := 0
	apply := func(guestsReach *lab.Daemon) {
		version++
		text := fmt.Sprintf(policy, version, guestsReach.ID())
		admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", text))
		for _, d := range n.nodes {
			n.Wait("the policy on "+d.Host.Name, lab.Patience, func() bool { return d.Try("policy", "show").Stdout == text })
		}
	}
	revoke := func(d *lab.Daemon) {
		admin.CLI("revoke", d.ID())
		for _, member := range n.nodes {
			n.Wait("the revocation on "+member.Host.Name, lab.Patience, func() bool { return members(member)[d.ID()] == "revoked" })
		}
		d.Stop()
	}
	apply(admin)
	subnet := netip.MustParsePrefix("10.7.0.0/24")
	for _, d := range n.nodes {
		d.WaitFor("the policy's address", lab.Patience, func(s lab.Status) bool {
			return subnet.Contains(s.Self.IPv4()) && (s.Self.IPv4().String() == "10.7.0.5") == (d.Host.Name == "b")
		})
	}
	n.makeZone()
	revoke(join("leaver", admin.CLI("invite"), n.Released()))
	var invites []string // made by the released version
	for range order {
		invites = append(invites, admin.CLI("invite", "--tag", "guest"))
	}
	n.shown = [][]string{{"policy", "show"}, {"network", "token"}, {"invite", "list"}}
	want := members(admin)

	n.upgrade(order, func() {
		// A newcomer of either version joins on an invite of either, and the rules and its revocation hold on all.
		invite, binary := invites[version-1], n.Binary()
		if version%2 == 1 {
			invite, binary = admin.CLI("invite", "--tag", "guest"), n.Released()
		}
		guest := join(fmt.Sprint("guest", version), invite, binary)
		open, shut := n.nodes[version%3], n.nodes[(version+1)%3]
		apply(open)
		guest.Host.WaitPing(open.IPv4(), lab.Patience)
		shut.Host.WaitPing(guest.IPv4(), lab.Patience)
		if guest.Host.Ping(shut.IPv4()) {
			n.t.Errorf("%s reaches %s against the rules", guest.Host.Name, shut.Host.Name)
		}
		revoke(guest)
		want[guest.ID()] = "revoked"
		for _, d := range n.nodes {
			n.wantName(d, "db", n.nodes[1].IPv4())
			if got := members(d); fmt.Sprint(got) != fmt.Sprint(want) {
				n.t.Errorf("%s knows %v, want %v", d.Host.Name, got, want)
			}
		}
		n.settle()
	})
}

// members returns each key's membership, tags and role.
func members(d *lab.Daemon) map[string]string {
	var list []struct {
		ID, Standing string
		Admin        bool
		Tags         []string
	}
	_ = json.Unmarshal([]byte(d.CLI("members", "--all", "--json")), &list) // an empty list fails every comparison
	all := map[string]string{}
	for _, m := range list {
		all[m.ID] = strings.Join(append([]string{m.Standing}, m.Tags...), " ") + map[bool]string{true: " admin"}[m.Admin]
	}
	return all
}
