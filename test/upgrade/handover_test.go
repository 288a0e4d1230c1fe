package upgrade

import (
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func (n *network) replace(d *lab.Daemon) {
	d.Stop()
	d.Binary = n.Binary()
	d.Start()
}

func (n *network) waitSigned(servers ...*lab.Daemon) {
	n.t.Helper()
	for _, d := range servers {
		n.Wait("the signed zone on "+d.Host.Name, lab.Patience, func() bool { return n.zone.validates(d, "www", "A", "192.0.2.80") })
	}
}

// waitRefused waits until a member has the others' ledger, and answers for the zone no more.
func (n *network) waitRefused(d *lab.Daemon) {
	n.t.Helper()
	n.WaitSettled(lab.Patience, n.nodes...)
	n.Wait("a refusal from "+d.Host.Name, lab.Patience, func() bool {
		return strings.Contains(n.zone.client.Run("dig", at(d), "www."+origin), "REFUSED")
	})
}

func TestAReleasedServerLeavesAZoneThatWasHandedOver(t *testing.T) {
	n := newNetwork(t)
	owner := n.daemon("a").Start()
	heir, released := n.daemon("b", owner.Bootstrap()).Start(), n.daemon("c", owner.Bootstrap()).Start()
	n.nodes = []*lab.Daemon{owner, heir, released}
	n.settle()
	n.makeZone()
	n.replace(owner)
	n.replace(heir)
	owner.CLI("zone", "rollover", "start", origin)
	n.settle()
	n.waitSigned(released)
	owner.CLI("zone", "handover", origin, heir.ID())
	n.Wait("the offer", lab.Patience, func() bool { return heir.Try("zone", "accept", origin).OK() })
	n.waitRefused(released)
	n.waitSigned(heir)
	n.replace(released)
	n.waitSigned(released)
}

func TestAZoneOfAReleasedOwnerOutlastsItsRevocation(t *testing.T) {
	n := newNetwork(t)
	admin := n.daemon("admin")
	admin.Token = admin.CLI("network", "create")
	admin.Start()
	owner, released := n.daemon("owner"), n.daemon("released")
	for _, d := range []*lab.Daemon{owner, released} {
		d.Token = admin.CLI("invite")
		d.Start()
	}
	n.nodes = []*lab.Daemon{owner, admin, released}
	n.settle()
	admin.CLI("policy", "apply", admin.Host.WriteFile("policy.yaml", "grants: {zones: {"+origin+": any}}"))
	n.settle()
	n.makeZone()
	n.replace(admin)
	n.settle()

	admin.CLI("revoke", owner.ID())
	n.nodes = n.nodes[1:]
	n.waitRefused(released)
	n.waitSigned(admin)
	admin.CLI("zone", "handover", origin, admin.ID())
	n.waitRefused(released)
	n.replace(released)
	n.waitSigned(admin, released)
}
