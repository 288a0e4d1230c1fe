package discovery_test

import (
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// A token's holder is no member, so all that shows it to have found one is that member's refusal.
func TestAfterARotationMembersAreFoundUnderTheNewToken(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"DHT", "mDNS"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			network, flag := l.LAN(), "--dht=false"
			if way == "DHT" {
				network, flag = l.Internet(), startOutsider(l).bootstrap()
			}
			admin := l.Host("admin", network).Daemon(flag)
			admin.Token = admin.CLI("network", "create")
			admin.Start().CLI("network", "rotate")

			if way == "mDNS" { // the DHT's servers keep the records that they have
				old := l.Host("old", network).Daemon(flag)
				old.Token = admin.Token
				old.Start()
			}
			holder := l.Host("new", network).Daemon(flag)
			holder.Token = admin.CLI("network", "token")
			holder.Start()
			admin.WaitFor("the new token's holder", lab.Patience, func(s lab.Status) bool { return s.Counters["hello_not_admitted"] > 0 })
			if n := admin.Status().Counters["hello_wrong_token"]; n > 0 {
				t.Errorf("the old token's holder has come %d times", n)
			}
		})
	}
}
