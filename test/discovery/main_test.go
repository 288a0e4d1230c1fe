// Package discovery_test checks in the lab that members find each other.
package discovery_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

const bootstrapFlag = "--discovery-bootstrap-peers="

func TestMain(m *testing.M) { lab.Main(m, "./test/discovery/outsider", lab.Release) }

// outsider is a DHT server, and perhaps a relay, that holds no token.
type outsider struct {
	*lab.Process
	host *lab.Host
	id   string
}

func startOutsider(l *lab.Lab, args ...string) outsider {
	o := outsider{host: l.Host("outsider", l.Internet())}
	o.Process = o.host.Spawn("outsider", args...)
	o.WaitLog("ready", lab.Patience)
	o.id = regexp.MustCompile(`ready (\w+)`).FindStringSubmatch(o.Log())[1]
	return o
}

func (o outsider) bootstrap() string {
	return fmt.Sprintf("%s/ip4/%[2]s/udp/4001/quic-v1/p2p/%[3]s,/ip4/%[2]s/tcp/4001/p2p/%[3]s", bootstrapFlag, o.host.IPv4(), o.id)
}

// home returns a host behind a NAT of its own.
func home(l *lab.Lab, name string, kind lab.NATKind) (*lab.Host, *lab.Router) {
	router := l.NAT(l.Internet(), kind)
	return l.Host(name, router.LAN), router
}

// pingAll waits until every daemon reaches every other through the tunnel.
func pingAll(within time.Duration, daemons ...*lab.Daemon) {
	for i, from := range daemons {
		for _, to := range daemons[i+1:] {
			from.Host.WaitPing(to.IPv6(), within)
		}
	}
}

// record returns what the ledger of d says of a member's addresses, as text.
func record(d, of *lab.Daemon) string {
	answer, _ := d.Request("GET", "/api/ledger/nodes/"+of.ID(), "")
	return answer
}

func waitRecord(l *lab.Lab, d, of *lab.Daemon, text string) {
	l.Wait(fmt.Sprintf("%s in the record of %s", text, of.Host.Name), lab.Patience, func() bool { return strings.Contains(record(d, of), text) })
}

// report is the output of edgevpn netcheck --json.
type report struct {
	UDP           string           `json:"udp"`
	NAT           string           `json:"nat"`
	Public        []netip.AddrPort `json:"public"`
	Mapping       string           `json:"mapping"`
	Mapped        netip.AddrPort   `json:"mapped"`
	Reachable     bool             `json:"reachable"`
	ClockOffsetMS *int64           `json:"clock_offset_ms"`
	Relays        []struct {
		ID     string `json:"id"`
		Member bool   `json:"member"`
	} `json:"relays"`
}

func netcheck(t *testing.T, d *lab.Daemon) (r report) {
	t.Helper()
	if err := json.Unmarshal([]byte(d.CLI("netcheck", "--json")), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

// wantCalmLog fails the test if the log has an error, or more than a screenful.
func wantCalmLog(t *testing.T, daemons ...*lab.Daemon) {
	t.Helper()
	for _, d := range daemons {
		if log := d.Log(); strings.Count(log, "\n") > 20 || strings.Contains(log, "ERROR") {
			t.Errorf("the log of %s is not calm:\n%s", d.Host.Name, log)
		}
	}
}
