package api_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/internal/vectors"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

// A node with the recorded identity is given what the recorded one was, and must answer alike.
func TestAnswersAsRecorded(t *testing.T) {
	c := daemontest.WithAPI(t, "alpha", "")
	c.Access.PeerGuard, c.Compat035.KeyCache = &peerguard.Config{}, t.TempDir()
	if err := os.WriteFile(filepath.Join(c.Compat035.KeyCache, "privkey"), vectors.KeyFile(t), 0o600); err != nil {
		t.Fatal(err)
	}
	f := serve(t, c)
	n, names := f.self, f.daemon.Names()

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
