package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
)

func TestEntriesComeInPages(t *testing.T) {
	f := serve(t, daemontest.WithAPI(t, "node0", ""))
	var changes []blockchain.Change
	for i := range 200 {
		changes = append(changes, blockchain.Change{Bucket: "notes", Key: fmt.Sprintf("key-%03d", i), Value: "1"})
	}
	if err := nodetest.Ledger(f.self).Apply(changes...); err != nil {
		t.Fatal(err)
	}
	f.want("PUT /api/ledger/other/KEY-last/text", "", http.StatusOK, "")

	for query, want := range map[string]string{
		"bucket=notes":                          "page 1 of 200: 100 from key-000",
		"bucket=notes&page=9223372036854775807": "page 2 of 200: 100 from key-100",
		"contains=Key-&page=3":                  "page 3 of 201: 1 from KEY-last",
		"contains=key-&order=newest":            "page 1 of 201: 100 from KEY-last",
	} {
		var page types.EntryPage
		if _, answer := f.call("GET /api/entries/page?"+query, ""); json.Unmarshal([]byte(answer), &page) != nil || len(page.Entries) == 0 {
			t.Fatalf("%s: %s", query, answer)
		}
		if got := fmt.Sprintf("page %d of %d: %d from %s", page.Page, page.Total, len(page.Entries), page.Entries[0].Key); got != want {
			t.Errorf("%s: %s, want %s", query, got, want)
		}
	}
	f.want("GET /api/entries/page?bucket=notes&contains=-last", "", http.StatusOK, `{"name":"notes","matches":0},{"name":"other","matches":1}`)
	f.want("GET /api/entries/page?bucket=none", "", http.StatusOK, `"entries":[],"page":1,"total":0`)
	f.want("GET /api/entries/page?page=0", "", http.StatusBadRequest, "from 1")
	f.want("GET /api/entries/page?order=oldest", "", http.StatusBadRequest, "key or newest")
}
