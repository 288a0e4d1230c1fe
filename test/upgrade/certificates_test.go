package upgrade

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/lab"
)

func TestAReleasedNetworkGainsAnAuthorityAndKeepsItsMembers(t *testing.T) {
	n := newNetwork(t)
	m1, m2, m3, _ := n.trio(n.Released())
	n.renew(m2)
	n.Wait("m2 to ask for an upgrade of the admin", lab.Patience, func() bool { return strings.Contains(m2.Try("ca").Stderr, "upgrade it") })
	m2.Stop()
	n.renew(m1)
	root := m1.CLI("ca")
	var status types.Certificates
	if err := json.Unmarshal([]byte(m1.CLI("ca", "status", "--json")), &status); err != nil {
		t.Fatal(err)
	}
	m1.CLI("policy", "apply", m1.Host.WriteFile("policy.yaml", "settings: {dns: {suffixes: ["+status.Domain+"]}}\n"))
	m1.CLI("ca", "grant", "wiki")
	n.Wait("the released member to resolve the name", lab.Patience, func() bool {
		return strings.HasSuffix(m3.Host.Run("dig", "@127.0.0.1", "-p", "15353", "+short", "wiki."+status.Domain), m1.IPv4().String())
	})
	n.WaitSettled(lab.Patience, m1, m3)

	// Only the released member can tell m2 of the root.
	m1.Stop()
	m2.Start()
	n.Wait("m2 to have the root", lab.Patience, func() bool { return strings.TrimSpace(m2.Try("ca").Stdout) == root })
	m3.Host.WaitPing(m2.IPv4(), lab.Patience)
}
