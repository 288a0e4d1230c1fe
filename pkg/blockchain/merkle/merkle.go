// Package merkle keeps a hash tree over keys that are themselves hashes, so
// that two nodes can find where they differ in a few small steps.
//
// A prefix is the start of a key, in hex. The hash of a prefix depends only on
// the covered keys under it, never on the order in which they came:
//
//	none           the zero hash
//	up to Fan      SHA-256 of 0x00, then each key and its hash, in key order
//	more           SHA-256 of 0x01, then the hashes of the 16 longer prefixes
package merkle

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"iter"
	"slices"
	"strings"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// Fan is the most keys that a branch lists one by one.
const Fan = 32

const digits = "0123456789abcdef"

// Tree maps keys to values. The zero Tree is empty. It caches hashes, so even
// reading one needs exclusive access.
type Tree[V any] struct{ root node[V] }

type item[V any] struct {
	protocol.Leaf
	value V
}

// node has either children or at most Fan items.
type node[V any] struct {
	children *[16]node[V]
	items    []item[V] // by key
	covered  int       // keys below whose hash is not zero
	hash     protocol.Hash
	hashed   bool
}

// Prefix returns the prefix that only key has.
func Prefix(key protocol.Hash) string { return hex.EncodeToString(key[:]) }

// Child returns the i-th of the 16 prefixes that are one digit longer.
func Child(prefix string, i int) string { return prefix + digits[i:i+1] }

// Valid reports whether a key could have this prefix. Other methods need it to be so.
func Valid(prefix string) bool {
	return len(prefix) <= 2*sha256.Size && strings.Trim(prefix, digits) == ""
}

func nibble(key protocol.Hash, depth int) int { return int(key[depth/2] >> (4 * (1 - depth%2)) & 0xf) }

// Under reports whether key has the prefix.
func Under(key protocol.Hash, prefix string) bool {
	for depth := range len(prefix) {
		if digits[nibble(key, depth)] != prefix[depth] {
			return false
		}
	}
	return true
}

// Set stores a value. If its hash is zero, the tree's hashes do not cover it.
func (t *Tree[V]) Set(key, hash protocol.Hash, value V) {
	t.root.update(key, 0, &item[V]{protocol.Leaf{Key: key, Hash: hash}, value})
}

// Remove forgets a key.
func (t *Tree[V]) Remove(key protocol.Hash) { t.root.update(key, 0, nil) }

// update replaces a key's item, and returns the change in covered keys.
func (n *node[V]) update(key protocol.Hash, depth int, with *item[V]) (change int) {
	defer func() { n.covered, n.hashed = n.covered+change, false }()
	if n.children != nil {
		return n.children[nibble(key, depth)].update(key, depth+1, with)
	}
	i, found := slices.BinarySearchFunc(n.items, key, func(it item[V], key protocol.Hash) int {
		return bytes.Compare(it.Key[:], key[:])
	})
	if found {
		if !n.items[i].Hash.IsZero() {
			change--
		}
		n.items = slices.Delete(n.items, i, i+1)
	}
	if with != nil {
		if !with.Hash.IsZero() {
			change++
		}
		n.items = slices.Insert(n.items, i, *with)
	}
	if len(n.items) > Fan {
		n.children = new([16]node[V])
		for _, it := range n.items {
			n.children[nibble(it.Key, depth)].update(it.Key, depth+1, &it)
		}
		n.items = nil
	}
	return change
}

// find returns the node that holds the keys under prefix, and whether it holds no others.
func (t *Tree[V]) find(prefix string) (n *node[V], exact bool) {
	n = &t.root
	for i := range len(prefix) {
		if n.children == nil {
			return n, false
		}
		n = &n.children[strings.IndexByte(digits, prefix[i])]
	}
	return n, true
}

// Root returns the hash of the whole tree.
func (t *Tree[V]) Root() protocol.Hash { return t.root.sum() }

// Hash returns the hash of a prefix.
func (t *Tree[V]) Hash(prefix string) protocol.Hash {
	n, exact := t.find(prefix)
	if exact {
		return n.sum()
	}
	return sumLeaves(n.appendLeaves(make([]protocol.Leaf, 0, Fan), prefix))
}

// Count returns the number of covered keys under a prefix.
func (t *Tree[V]) Count(prefix string) int {
	n, exact := t.find(prefix)
	if exact {
		return n.covered
	}
	return len(n.appendLeaves(make([]protocol.Leaf, 0, Fan), prefix))
}

// Leaves lists the covered keys under a prefix.
func (t *Tree[V]) Leaves(prefix string) []protocol.Leaf {
	n, _ := t.find(prefix)
	return append([]protocol.Leaf(nil), n.appendLeaves(make([]protocol.Leaf, 0, Fan), prefix)...)
}

// Branch describes a prefix to a peer.
func (t *Tree[V]) Branch(prefix string) protocol.Branch {
	if n, _ := t.find(prefix); n.covered > Fan {
		return protocol.Branch{Children: n.childSums()}
	}
	return protocol.Branch{Leaves: t.Leaves(prefix)}
}

// Walk yields, in order, the values whose keys have the prefix and follow
// after, covered or not. The tree must not change meanwhile.
func (t *Tree[V]) Walk(prefix string, after protocol.Hash) iter.Seq[V] {
	return func(yield func(V) bool) {
		var text [2 * sha256.Size]byte
		start := hex.AppendEncode(text[:0], after[:])[:len(prefix)]
		if string(start) > prefix {
			return
		}
		n, _ := t.find(prefix)
		n.walk(len(prefix), after, string(start) == prefix, func(it *item[V]) bool {
			return !Under(it.Key, prefix) || bytes.Compare(it.Key[:], after[:]) <= 0 || yield(it.value)
		})
	}
}

// Values returns every value, covered or not, in the order of the keys.
func (t *Tree[V]) Values() []V { return t.root.appendValues(make([]V, 0, t.root.covered+Fan)) }

func (n *node[V]) appendValues(values []V) []V {
	for i := range n.items {
		values = append(values, n.items[i].value)
	}
	if n.children != nil {
		for i := range n.children {
			values = n.children[i].appendValues(values)
		}
	}
	return values
}

// walk visits the items below n. While n lies on the path to after, it skips what comes before.
func (n *node[V]) walk(depth int, after protocol.Hash, onPath bool, visit func(*item[V]) bool) bool {
	for i := range n.items {
		if !visit(&n.items[i]) {
			return false
		}
	}
	if n.children == nil {
		return true
	}
	first := 0
	if onPath {
		first = nibble(after, depth)
	}
	for i := first; i < len(n.children); i++ {
		if !n.children[i].walk(depth+1, after, onPath && i == first, visit) {
			return false
		}
	}
	return true
}

func (n *node[V]) appendLeaves(leaves []protocol.Leaf, prefix string) []protocol.Leaf {
	for i := range n.items {
		if Under(n.items[i].Key, prefix) && !n.items[i].Hash.IsZero() {
			leaves = append(leaves, n.items[i].Leaf)
		}
	}
	if n.children != nil && n.covered > 0 {
		for i := range n.children {
			leaves = n.children[i].appendLeaves(leaves, prefix)
		}
	}
	return leaves
}

func (n *node[V]) childSums() []protocol.Hash {
	sums := make([]protocol.Hash, len(n.children))
	for i := range sums {
		sums[i] = n.children[i].sum()
	}
	return sums
}

func (n *node[V]) sum() protocol.Hash {
	switch {
	case n.hashed:
	case n.covered <= Fan:
		n.hash = sumLeaves(n.appendLeaves(make([]protocol.Leaf, 0, Fan), ""))
	default:
		b := append(make([]byte, 0, 1+16*sha256.Size), 1)
		for _, sum := range n.childSums() {
			b = append(b, sum[:]...)
		}
		n.hash = sha256.Sum256(b)
	}
	n.hashed = true
	return n.hash
}

func sumLeaves(leaves []protocol.Leaf) protocol.Hash {
	if len(leaves) == 0 {
		return protocol.Hash{}
	}
	b := make([]byte, 1, 1+Fan*2*sha256.Size)
	for _, leaf := range leaves {
		b = append(append(b, leaf.Key[:]...), leaf.Hash[:]...)
	}
	return sha256.Sum256(b)
}
