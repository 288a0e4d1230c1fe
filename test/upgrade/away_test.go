package upgrade

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

// The released version frees the address and name of a member that is away, and may then take them itself.
func TestUpgradedNodesKeepWhatAReleasedOneReaps(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	const address = "10.1.0.9"
	admin := l.Host("admin", l.Internet()).Daemon()
	admin.Token = admin.CLI("network", "create")
	admin.Start().IPv4()
	laptop := l.Host("laptop", l.Internet()).Daemon("--address", address, "--ownership-ttl=10")
	old := l.Host("old", l.Internet()).Daemon()
	laptop.Token, old.Token, old.Binary = admin.CLI("invite"), admin.CLI("invite"), l.Released()
	l.StartAll(laptop, old)
	laptopID := laptop.ID()
	// wait ends when d gives both the address and the name to owner.
	wait := func(d *lab.Daemon, owner, standing string) {
		t.Helper()
		for _, key := range []string{"machines/" + address, "names/laptop"} {
			l.Wait(key+" to be "+standing+" on "+d.Host.Name, lab.Patience, func() bool {
				var why struct {
					Records []struct{ Owner, Standing string }
				}
				text, _ := d.Request(http.MethodGet, "/api/why/"+key, "")
				return json.Unmarshal([]byte(text), &why) == nil && len(why.Records) > 0 &&
					why.Records[0].Standing == standing && why.Records[0].Owner == owner
			})
		}
	}
	wait(laptop, laptopID, "established")
	wait(old, laptopID, "established")

	laptop.Kill()
	wait(old, old.ID(), "deleted")
	old.Args = []string{"--address", address, "--name", "laptop"}
	old.Restart()
	l.Wait("the old node's claim to be refused", lab.Patience, func() bool {
		why, _ := admin.Request(http.MethodGet, "/api/why/machines/"+address, "")
		return strings.Contains(why, `"author":"`+old.ID())
	})
	wait(admin, laptopID, "established")

	laptop.Start()
	wait(old, laptopID, "established")
	l.WaitSettled(lab.Patience, admin, laptop, old)
}
