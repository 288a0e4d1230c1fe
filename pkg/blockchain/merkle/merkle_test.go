package merkle

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// plain is the tree's definition, done the slow and obvious way.
type plain map[protocol.Hash]protocol.Hash

func (p plain) keys(prefix string) []protocol.Hash {
	keys := slices.SortedFunc(maps.Keys(p), func(a, b protocol.Hash) int { return bytes.Compare(a[:], b[:]) })
	return slices.DeleteFunc(keys, func(key protocol.Hash) bool { return !strings.HasPrefix(Prefix(key), prefix) })
}

func (p plain) hash(prefix string) protocol.Hash {
	covered := slices.DeleteFunc(p.keys(prefix), func(key protocol.Hash) bool { return p[key].IsZero() })
	if len(covered) == 0 {
		return protocol.Hash{}
	}
	text := []byte{0}
	for _, key := range covered {
		hash := p[key]
		text = slices.Concat(text, key[:], hash[:])
	}
	if len(covered) > Fan {
		text = []byte{1}
		for i := range 16 {
			child := p.hash(Child(prefix, i))
			text = append(text, child[:]...)
		}
	}
	return sha256.Sum256(text)
}

func TestTreeMatchesItsDefinition(t *testing.T) {
	// Keys crowd under few prefixes, as they would if a member ground them.
	someKey := rapid.Custom(func(t *rapid.T) protocol.Hash {
		return protocol.Hash{rapid.SampledFrom([]byte{0x00, 0x01, 0xf0}).Draw(t, "first"), rapid.ByteRange(0, 40).Draw(t, "second"), 1}
	})
	rapid.Check(t, func(t *rapid.T) {
		var tree Tree[protocol.Hash]
		model := plain{}
		for range rapid.IntRange(0, 200).Draw(t, "changes") {
			key := someKey.Draw(t, "key")
			if n := rapid.ByteRange(0, 5).Draw(t, "hash"); n == 5 {
				tree.Remove(key)
				delete(model, key)
			} else {
				model[key] = protocol.Hash{n}
				tree.Set(key, model[key], key)
			}
			tree.Root() // so that there are cached hashes to go stale
		}
		if got, want := tree.Values(), model.keys(""); !slices.Equal(got, want) {
			t.Fatalf("the values are %x, want %x", got, want)
		}
		after := someKey.Draw(t, "after")
		for _, length := range []int{0, 1, 2, 3, 64} {
			prefix := Prefix(someKey.Draw(t, "under"))[:length]
			if got, want := tree.Hash(prefix), model.hash(prefix); got != want {
				t.Fatalf("the hash of %q is %x, want %x", prefix, got, want)
			}
			want := slices.DeleteFunc(model.keys(prefix), func(key protocol.Hash) bool { return bytes.Compare(key[:], after[:]) <= 0 })
			if got := slices.Collect(tree.Walk(prefix, after)); !slices.Equal(got, want) {
				t.Fatalf("walking %q after %x yields %d keys, want %d", prefix, after, len(got), len(want))
			}
			branch := tree.Branch(prefix)
			if count := tree.Count(prefix); count <= Fan && len(branch.Leaves) != count || count > Fan && len(branch.Children) != 16 {
				t.Fatalf("the branch of %d keys is %+v", count, branch)
			}
		}
	})
}

func TestValid(t *testing.T) {
	for prefix, want := range map[string]bool{"": true, "0af": true, "0Af": false, "0-f": false, strings.Repeat("0", 65): false} {
		if Valid(prefix) != want {
			t.Errorf("Valid(%q) = %t", prefix, !want)
		}
	}
}
