package blockchain_test

import (
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

func TestADecoderKeepsOnlyTheLastPass(t *testing.T) {
	var d blockchain.Decoder[int]
	pass := func(values ...blockchain.Data) (decoded []*int) {
		var records []blockchain.Record
		for _, v := range values {
			records = append(records, blockchain.Record{Value: v})
		}
		for _, value := range d.All(records) {
			decoded = append(decoded, value)
		}
		return decoded
	}
	first, second, third := pass("1", "2", `"text"`), pass("1", "3", `"text"`), pass("2")
	if *first[0] != 1 || *second[1] != 3 || first[2] != nil || second[2] != nil {
		t.Errorf("it yields %v, then %v", first, second)
	}
	if second[0] != first[0] || third[0] == first[1] {
		t.Error("an unchanged value is decoded again, or one that has gone is kept")
	}
}
