package upgrade

import (
	"fmt"
	"strings"

	"github.com/mudler/edgevpn/internal/lab"
)

const origin = "corp.example"

// zone is a signed zone, as BIND's tools see it with the keys that the released version printed.
type zone struct {
	*lab.Lab
	client          *lab.Host
	keyFile, anchor string
}

// makeZone has the first node own the zone, and all write and serve it.
func (n *network) makeZone() {
	n.Require("dig", "delv", "nsupdate")
	owner, z := n.nodes[0], &zone{Lab: n.Lab, client: n.Host("client", n.Internet())}
	owner.CLI("zone", "create", origin)
	for _, d := range n.nodes[1:] {
		owner.CLI("zone", "writer", "add", origin, d.ID())
		owner.CLI("zone", "server", "add", origin, d.ID())
	}
	owner.CLI("zone", "record", "add", origin, "www", "A", "192.0.2.80")
	z.keyFile = z.client.WriteFile("key", owner.CLI("zone", "key", "add", origin, "acme"))
	ds := strings.Fields(owner.CLI("zone", "sign", origin))
	z.anchor = z.client.WriteFile("anchor", fmt.Sprintf("trust-anchors { %s static-ds %s %q; };\n", ds[0], strings.Join(ds[4:7], " "), ds[7]))
	n.zone = z
	n.settle()
	for _, d := range n.nodes {
		n.Wait("the signed zone on "+d.Host.Name, lab.Patience, func() bool { return z.validates(d, "www", "A", "192.0.2.80") })
	}
}

func at(d *lab.Daemon) string { return "@" + d.Host.IPv4().String() }

func (z *zone) transfer(d *lab.Daemon) (text string) {
	z.Wait("a transfer from "+d.Host.Name, lab.Patience, func() bool {
		text = z.client.Try("dig", at(d), "-k", z.keyFile, "+noall", "+answer", origin, "AXFR").Stdout
		return strings.Contains(text, "RRSIG")
	})
	return text
}

func (z *zone) update(d *lab.Daemon, name, text string) {
	script := fmt.Sprintf("server %s\nzone %[2]s\nupdate delete %[3]s.%[2]s\nupdate add %[3]s.%[2]s 60 TXT %[4]s\nsend\n", d.Host.IPv4(), origin, name, text)
	z.client.Run("nsupdate", "-v", "-k", z.keyFile, z.client.WriteFile("update", script))
}

func (z *zone) validates(d *lab.Daemon, name, kind, want string) bool {
	answer := z.client.Try("delv", at(d), "+tcp", "-a", z.anchor, "+root="+origin, name+"."+origin, kind).Stdout
	return strings.Contains(answer, "; fully validated") && strings.Contains(answer, want)
}

func (z *zone) waitValid(d *lab.Daemon, name, text string) {
	z.Wait(fmt.Sprintf("a valid %s for %s from %s", text, name, d.Host.Name), lab.Patience, func() bool { return z.validates(d, name, "TXT", text) })
}
