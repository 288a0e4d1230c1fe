package compat035

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
)

// maxRecent is how many blocks are kept as the possible parents of the next.
const maxRecent = 8

// chain follows the peers that run with ownership off. Each replaces its whole
// ledger with any higher block, and their values carry no version. So we take
// from them only what a block is seen to change, and give by adding to their
// highest block, which leaves in it all that we do not understand.
type chain struct {
	top    blockchain.Block // the one that they hold, or soon will
	recent []blockchain.Block
	since  time.Time // zero while no block has been heard

	unread *blockchain.Block // to be searched for keys that the ledger lacks
	read   bool              // some block has been
}

// hear takes a block. It returns the bare writes and deletions that made it from
// a known one, and whether its sender should be sent the top.
func (c *chain) hear(b blockchain.Block) (writes []blockchain.Keyed, behind bool) {
	order := cmp.Or(cmp.Compare(b.Index, c.top.Index), cmp.Compare(b.Hash, c.top.Hash))
	if c.since.IsZero() {
		c.since, order = time.Now(), 1
	}
	if order > 0 {
		// What another of our kind added reaches us by replication, with its versions.
		if c.top = b; b.PrevHash != "" || !c.read {
			c.unread = &b
		}
	}
	if _, known := c.find(b.Hash); known {
		return nil, order < 0
	}
	if parent, known := c.find(b.PrevHash); known {
		writes = changes(parent, b)
	}
	c.remember(b)
	return writes, order < 0
}

func (c *chain) find(hash string) (blockchain.Block, bool) {
	i := slices.IndexFunc(c.recent, func(b blockchain.Block) bool { return b.Hash == hash })
	if i < 0 || hash == "" {
		return blockchain.Block{}, false
	}
	return c.recent[i], true
}

// remember forgets the oldest block, and with it the chance to take a child for new.
func (c *chain) remember(b blockchain.Block) {
	c.recent = append(slices.Clone(c.recent[max(len(c.recent)+1-maxRecent, 0):]), b)
}

func changes(parent, child blockchain.Block) (writes []blockchain.Keyed) {
	for k := range entries(child) {
		if k.Bare() && parent.Storage[k.Bucket][k.Key].Value != k.Value {
			writes = append(writes, k)
		}
	}
	for k := range entries(parent) {
		if _, kept := child.Storage[k.Bucket][k.Key]; !kept && !k.Deleted {
			writes = append(writes, blockchain.Keyed{Bucket: k.Bucket, Key: k.Key, SignedData: blockchain.SignedData{Deleted: true}})
		}
	}
	return writes
}

// extend makes a new top if the present one lacks any of ours, and reports whether it did.
func (c *chain) extend(ours []blockchain.Keyed) bool {
	ours = slices.DeleteFunc(slices.Clone(ours), func(k blockchain.Keyed) bool { return c.top.Storage[k.Bucket][k.Key].Value == k.Value })
	if len(ours) == 0 {
		return false
	}
	// Older releases read only bare values. A signed one shows that there are none of those.
	next, signed := storage{}, false
	for bucket, keys := range c.top.Storage {
		next[bucket] = maps.Clone(keys)
		for _, d := range keys {
			signed = signed || !d.Bare()
		}
	}
	for _, k := range ours {
		switch {
		case k.Deleted:
			delete(next[k.Bucket], k.Key)
			continue
		case !signed:
			k.SignedData = blockchain.SignedData{Value: k.Value}
		}
		put(next, k)
	}
	c.top = newBlock(c.top.Index+1, next)
	c.remember(c.top)
	return true
}
