package api

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

// A node with the recorded identity is given what the recorded one was, and must answer alike.
func TestAnswersAsRecorded(t *testing.T) {
	n := nodetest.NewNetwork(t).Start("alpha", node.WithPrivKey(vectors.KeyFile(t)), node.WithTrust(trust.Options{PeerGuard: &peerguard.Config{}}))
	names := must(dns.Join(n, nil))(t)
	t.Cleanup(func() { names.Close() })
	f := &fixture{t: t, server: must(New(Config{Node: n, Names: names}))(t)}
	t.Cleanup(func() { f.server.Close() })
	l := must(Listen(t.Context(), Endpoint{Address: "127.0.0.1:0"}))(t)
	f.url = "http://" + l.Addr().String()
	f.server.Serve(l)

	id, ledger := n.ID().String(), nodetest.Ledger(n)
	ledger.Add(protocol.MachinesBucket, map[string]any{"10.1.0.1": protocol.Machine{PeerID: id, Hostname: "alpha", OS: "linux", Arch: "amd64", Address: "10.1.0.1"}})
	ledger.Add(protocol.EgressBucket, map[string]any{id: "ok"})
	const announcing = `{"State":"Announcing"}`
	f.want("PUT /api/ledger/notes/kept/hello", "", http.StatusOK, announcing)
	f.want("PUT /api/ledger/notes/gone/bye", "", http.StatusOK, announcing)
	f.want("DELETE /api/ledger/notes/gone", "", http.StatusOK, announcing)
	f.want("POST /api/dns", `{"Regex":"foo.bar","Records":{"A":"10.1.0.7"}}`, http.StatusOK, announcing)
	nodetest.Wait(t, "the name", func() bool { return len(names.Directory().Names) == 1 })

	// These depend on the moment.
	passing := regexp.MustCompile(`("(?:BlockChain|Peers|TotalIn|TotalOut|RateIn|RateOut)":)[0-9.e+-]+|\d{4}-[0-9-]+T[0-9:]+Z`)
	for line, recorded := range vectors.API(t) {
		status, answer := f.call(line, "")
		answer, whole := strings.CutSuffix(answer, "\n")
		if line == "GET /api/ledger" { // which has two buckets that 0.35 lacks
			var buckets map[string]map[string]blockchain.Data
			_ = json.Unmarshal([]byte(answer), &buckets) // if not, the comparison fails
			delete(buckets, protocol.NodesBucket)
			delete(buckets, protocol.NamesBucket)
			answer = string(must(json.Marshal(buckets))(t))
		}
		answer = strings.Replace(answer, `},"PeerID":"`+id+`"}`, "}}", 1) // a name also says whose it is
		if got, want := passing.ReplaceAllString(answer, "${1}0"), passing.ReplaceAllString(recorded, "${1}0"); status != http.StatusOK || !whole || got != want {
			t.Errorf("%s: got %d\n%s\nwant\n%s", line, status, got, want)
		}
	}
}
