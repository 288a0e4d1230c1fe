package zones

import (
	"fmt"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

func TestALargeChangeKeepsTheOrderOfKnownNamesAndEndsWithTheSOA(t *testing.T) {
	z := &zoneState{drafts: map[string][]draft{"www.": {{}}}}
	var writes []write
	for i := range 20 {
		writes = append(writes, write{setName: setName{fmt.Sprint("new", i, "."), dns.TypeA}})
	}
	known := []setName{{"www.", dns.TypeA}, {"www.", dns.TypeCNAME}}
	writes = append(writes, write{setName: known[0]}, write{setName: known[1]}, write{setName: setName{".", dns.TypeSOA}})
	var changes []blockchain.Change
	for _, w := range writes {
		changes = append(changes, blockchain.Change{Key: fmt.Sprint(w.setName)})
	}
	writes, changes = inStoreOrder(z, writes, changes)
	if writes[0].setName != known[0] || writes[1].setName != known[1] || writes[22].kind != dns.TypeSOA ||
		!slices.EqualFunc(writes, changes, func(w write, c blockchain.Change) bool { return c.Key == fmt.Sprint(w.setName) }) {
		t.Errorf("the order is %v, with %v", writes, changes)
	}
}
