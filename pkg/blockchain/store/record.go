package store

import (
	"fmt"

	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// recordText has the JSON of a merge.Record. It leaves the owner as text, since a peer.ID's own JSON methods are slow.
type recordText struct {
	*merge.Record
	Owner string `json:"owner"`
}

// converter turns one key state after another into text, or back.
type converter struct {
	owners protocol.IDCache
	bucket string // the last, for the next record to share
}

func (c *converter) format(keyState merge.KeyState) []recordText {
	texts := make([]recordText, len(keyState))
	for i := range keyState {
		texts[i] = recordText{&keyState[i], c.owners.Text(keyState[i].Owner)}
	}
	return texts
}

func (c *converter) parse(texts []recordText) (keyState merge.KeyState, err error) {
	keyState = make(merge.KeyState, len(texts))
	for i, t := range texts {
		r := &keyState[i]
		if t.Record != nil {
			*r = *t.Record
		}
		if r.Owner, err = c.owners.Parse(t.Owner); err != nil {
			return nil, fmt.Errorf("%w: %w", errDamaged, err)
		}
		if r.Bucket != c.bucket {
			c.bucket = r.Bucket
		}
		r.Bucket = c.bucket
	}
	return keyState, nil
}
