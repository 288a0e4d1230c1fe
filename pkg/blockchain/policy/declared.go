package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/config/token"
)

// Declared returns the rows for the buckets that a token or config file declares.
func Declared(buckets map[string]token.Bucket) (Registry, error) {
	rows := Registry{}
	for _, name := range slices.Sorted(maps.Keys(buckets)) {
		if name == "" || len(name) > entry.MaxBucketSize {
			return nil, fmt.Errorf("buckets: the name %q needs 1 to %d bytes", name, entry.MaxBucketSize)
		}
		row, err := declared(buckets[name])
		if err != nil {
			return nil, fmt.Errorf("buckets: %q: %w", name, err)
		}
		rows[name] = row
	}
	return rows, nil
}

func declared(b token.Bucket) (Bucket, error) {
	row := Bucket{Owned: true, TTL: b.TTL, Reclaimable: b.Reclaimable == nil || *b.Reclaimable}
	switch hint(b.Owner) {
	case "", "first":
	case "key":
		row.OwnerOf = OwnerIsKey
	case "value":
		row.OwnerOf = OwnerInValue
	default:
		return row, fmt.Errorf("owner %q is not valid: give first, key or value", b.Owner)
	}
	switch expiry := hint(b.Expiry); {
	case expiry == Absolute.String(), expiry == "" && b.TTL != 0:
		row.Expiry = Absolute
	case expiry == Liveness.String(), expiry == "":
		row.Expiry = Liveness
	case expiry != NoExpiry.String():
		return row, fmt.Errorf("expiry %q is not valid: give liveness, absolute or none", b.Expiry)
	}
	return row, row.Check()
}

func hint(typed string) string { return strings.ToLower(strings.TrimSpace(typed)) }
