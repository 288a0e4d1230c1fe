package dns

import (
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// respelled returns the records whose keys are names. An expression of EdgeVPN
// 0.35 that spells one name gets that as its key, unless another record has it.
func respelled(records []blockchain.Record) (named []blockchain.Record) {
	taken := map[string]bool{}
	for _, record := range records {
		taken[record.Key] = true
	}
	for _, record := range records {
		if protocol.CheckDNSKey(record.Key) != nil {
			name, err := ParseName(record.Key)
			if err != nil || taken[name] {
				continue
			}
			record.Key, taken[name] = name, true
		}
		named = append(named, record)
	}
	return named
}
