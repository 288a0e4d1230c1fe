package policy

import (
	"errors"
	"fmt"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// zones is the row for DNS zones, which outlast their owners' absence.
func zones() Bucket { return Bucket{Owned: true, Strict: true, Validate: CheckZone, MaxEntries: 256} }

// zoneRecords is the row for their record sets. Whose entries count is for the
// zone's readers to decide, so no verdict here depends on the order of arrival.
func zoneRecords() Bucket {
	return Bucket{Owned: true, Strict: true, Validate: checkRecordSet, OwnerOf: func(key string, _ entry.Data) string {
		parsed, _ := protocol.ParseRecordSetKey(key) // a bad key names no owner
		return parsed.Writer
	}}
}

// CheckZone reports what keeps a value from describing a zone.
func CheckZone(key string, value entry.Data) error {
	var zone protocol.Zone
	if value.Unmarshal(&zone) != nil || zone.ID == "" {
		return errors.New("the value must describe a zone; use `edgevpn zone create`")
	}
	if max(len(zone.Writers), len(zone.Servers)) > protocol.MaxZoneMembers || len(zone.Keys) > protocol.MaxZoneKeys {
		return fmt.Errorf("a zone can have %d writers, as many servers, and %d keys", protocol.MaxZoneMembers, protocol.MaxZoneKeys)
	}
	return protocol.CheckZoneName(key)
}

func checkRecordSet(key string, _ entry.Data) error {
	_, err := protocol.ParseRecordSetKey(key)
	return err
}
