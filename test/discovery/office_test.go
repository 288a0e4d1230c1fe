package discovery_test

import (
	"fmt"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestThirtyMembersBehindOneAddress(t *testing.T) {
	l := lab.New(t, lab.Large)
	r := l.Host("r", l.Internet()).Start("start")
	office := l.NAT(l.Internet(), lab.Ordinary, lab.NoMulticast)
	var members []*lab.Daemon
	for i := range 5 { // six to a host, since all labs share the kernel's neighbour table
		host := l.Host(fmt.Sprint("desk", i), office.LAN)
		for j := range 6 {
			d := host.Daemon("start", r.Bootstrap(), "--natmap=false")
			d.StateDir += fmt.Sprint("-", j)
			members = append(members, d)
		}
	}
	l.StartAll(members...)
	l.WaitSettled(lab.Patience, append(members, r)...)
	if admitted := r.Status().Counters["links_admitted"]; admitted < 30 {
		t.Errorf("the bootstrap peer admitted only %d connections", admitted)
	}
}
