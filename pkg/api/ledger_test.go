package api_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// claimAddress has n claim an address, and waits until the fixture's node knows.
func (f *fixture) claimAddress(n *node.Node, address string) {
	value := must(blockchain.Marshal(protocol.Machine{PeerID: n.ID().String(), Hostname: n.Name(), Address: address}))(f.t)
	if err := nodetest.Ledger(n).Put(protocol.MachinesBucket, address, value); err != nil {
		f.t.Fatal(err)
	}
	nodetest.Wait(f.t, "the claim", func() bool {
		_, found := nodetest.Ledger(f.self).Lookup(protocol.MachinesBucket, address)
		return found
	})
}

func TestLedgerRoutesAnswerAs035Does(t *testing.T) {
	f := newFixture(t)
	for _, step := range [][2]string{
		{"GET /api/ledger/notes", `null`},
		{"GET /api/ledger/notes/a", `""`},
		{"GET /api/services", `[]`},
		{"PUT /api/ledger/notes/a/abc", `{"State":"Announcing"}`},
		{"GET /api/ledger/notes/a", `"\"abc\""`},
		{"PUT /api/ledger/notes/b/http://x/../y/", `{"State":"Announcing"}`},
		{"GET /api/ledger/notes", `{"a":"\"abc\"","b":"\"http://x/../y/\""}`},
		{"DELETE /api/ledger/notes/a", `{"State":"Announcing"}`},
		{"GET /api/ledger/notes/a", `""`},
		{"DELETE /api/ledger/notes", `{"State":"Announcing"}`},
		{"GET /api/ledger/notes", `null`},
	} {
		if status, answer := f.call(step[0], ""); status != http.StatusOK || answer != step[1]+"\n" {
			t.Errorf("%s: got %d %q, want %s", step[0], status, answer, step[1])
		}
	}
	f.want("GET /api/blockchain", "", http.StatusOK, `"Deleted":true`)
}

func TestRefusedWritesSayWhy(t *testing.T) {
	f := newFixture(t)
	f.claimAddress(f.other, "10.1.0.2")
	const key = " /api/ledger/machines/10.1.0.2"
	mine := `{"PeerID":"` + f.self.ID().String() + `","Address":"10.1.0.2"}`

	f.want("PUT"+key, mine, http.StatusConflict, f.other.ID().String())
	f.want("DELETE"+key, "", http.StatusConflict, f.other.ID().String())
	f.want("DELETE /api/ledger/machines", "", http.StatusConflict, "left 1 of other members")
	f.want("PUT /api/ledger/notes/a", "{", http.StatusBadRequest, "JSON")
	f.want("PUT /api/ledger/notes/a", "\"\xff\"", http.StatusBadRequest, "UTF-8")
	f.want("PUT /api/ledger/notes/a/%ff", "", http.StatusBadRequest, "UTF-8")
	f.want("PUT /api/ledger/notes/a", `"`+strings.Repeat("x", api.MaxBodySize)+`"`, http.StatusRequestEntityTooLarge, "limit")
	f.want("GET"+key, "", http.StatusOK, f.other.ID().String())
	f.want("GET /api/ledger/notes", "", http.StatusOK, "null")
}

func TestChangesStreamDirectlyAndForwarded(t *testing.T) {
	f := newFixture(t)
	l := must(api.Listen(t.Context(), api.Endpoint{Address: "127.0.0.1:0"}))(t)
	defer api.Forward(l, f.daemon.ControlSocket(), zaptest.NewLogger(t)).Close()

	for _, f.url = range []string{f.url, "http://" + l.Addr().String()} {
		stream := f.open("GET /api/changes?bucket=notes", "")
		defer stream.Body.Close()
		lines, writer := json.NewDecoder(stream.Body), nodetest.Ledger(f.other)
		next := func(err error) (change types.Entry) {
			if err != nil || lines.Decode(&change) != nil {
				t.Fatalf("no change: %v", err)
			}
			return change
		}
		f.want("PUT /api/ledger/elsewhere/a/1", "", http.StatusOK, "")
		if got := next(writer.Put("notes", "a", `1`)); got.Key != "a" || got.Value != `1` || got.Owner != types.PeerID(f.other.ID()) || !got.Live {
			t.Errorf("after a put: %+v", got)
		}
		if got := next(writer.Delete("notes", "a")); got.Key != "a" || !got.Deleted {
			t.Errorf("after a delete: %+v", got)
		}
	}
}

func TestNoAnswerHoldsTheToken(t *testing.T) {
	f := newFixture(t)
	network, read := f.self.Network(), 0
	for _, pattern := range api.Patterns() {
		// The streams of changes have no end, and repeat what other routes hold.
		if !strings.HasPrefix(pattern, "GET ") || strings.Contains(pattern, "{") || strings.HasSuffix(pattern, "/changes") {
			continue
		}
		status, answer := f.call(pattern, "")
		if status == http.StatusOK {
			read++
		}
		for _, secret := range []string{network.Base64(), network.RoomName, network.Rendezvous, network.OTP.Crypto.Key, network.OTP.DHT.Key} {
			if strings.Contains(answer, secret) {
				t.Errorf("%s shows the token, or a part of it", pattern)
			}
		}
	}
	if read < 20 {
		t.Errorf("only %d routes have answered", read)
	}
	f.want("GET /debug/pprof/", "", http.StatusNotFound, "no such route")
}

func TestWithoutTheTokenOnlyThePageAndTheProbesAnswer(t *testing.T) {
	f := serve(t, daemontest.WithAPI(t, "node0", "0123456789abcdef"))
	for path, status := range map[string]int{
		"/app/members": http.StatusOK, "/assets/app.js": http.StatusOK, "/healthz": http.StatusOK, "/readyz": http.StatusOK,
		"/api/status": http.StatusUnauthorized, "/metrics": http.StatusUnauthorized, "/healthz/../metrics": http.StatusUnauthorized,
		"/app/../api/status": http.StatusTemporaryRedirect, "/assets/..%2f..%2fopenapi.yaml": http.StatusNotFound,
	} {
		f.want("GET "+path, "", status, "")
	}
}

func TestAValueCountsAsItIsWritten(t *testing.T) {
	f := serve(t, daemontest.WithAPI(t, "node0", ""))
	value := strings.Repeat("<&>", 21_000)
	f.want("PUT /api/ledger/notes/a/"+url.PathEscape(value), "", http.StatusOK, "Announcing")
	if got, _ := nodetest.Ledger(f.self).GetKey("notes", "a"); string(got) != `"`+value+`"` {
		t.Errorf("it is stored as %d bytes", len(got))
	}
}
