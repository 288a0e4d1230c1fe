package peerguard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// maxSlips is in how many characters a mistyped peer ID is taken to differ. Two real ones differ in about forty.
const maxSlips = 6

// CheckListing refuses a key for the zone's list that would admit nobody. A peer ID has no checksum, so a slip that
// leaves it well formed shows only beside the ID of a peer that is known.
func CheckListing(key string, known []peer.ID) error {
	id, err := peer.Decode(key)
	if err == nil {
		_, err = id.ExtractPublicKey()
	}
	if err != nil && !errors.Is(err, peer.ErrNoPublicKey) {
		return fmt.Errorf("%+.64q is not a peer ID: copy the whole ID from that peer's log or `edgevpn status`", key)
	}
	if i := slices.IndexFunc(known, func(p peer.ID) bool { return resembles(p.String(), key) }); i >= 0 && !slices.Contains(known, id) {
		return fmt.Errorf("%s looks like a mistyped %s: copy the ID again", id, known[i])
	}
	return nil
}

func resembles(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	slips := 0
	for i := range len(a) {
		if a[i] != b[i] {
			slips++
		}
	}
	return slips <= maxSlips
}
