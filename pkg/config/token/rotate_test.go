package token

import (
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

func TestALaterTokenKeepsTheIDAndNoSecret(t *testing.T) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	root := must(peer.IDFromPrivateKey(must(key, err)))
	first := Generate(DefaultInterval).WithRecovery(root)
	managed := must(Parse([]byte(first.ManagedBy(root).Base64())))
	next := must(Parse([]byte(managed.Rotate("secret", 7).Base64())))
	if managed.ID() != first.ID() || next.ID() != first.ID() || next.Recovery() != root || next.Root() != root || next.Rotated != 7 {
		t.Errorf("%s became %s and then %s, recovered by %q", first, managed, next, next.Recovery())
	}
	if managed.Key("hello") == first.Key("hello") || slices.ContainsFunc(next.secrets(), func(s string) bool { return slices.Contains(first.secrets(), s) }) {
		t.Error("a later token shares a secret with the first")
	}
	if again := next.Rotate("another", 9); again.YAML() != managed.Rotate("another", 9).YAML() {
		t.Error("a member that has missed a token derives another")
	}
	for _, line := range []string{"id: ", "admin: "} {
		if _, err := Parse([]byte(strings.Replace(next.YAML(), "\n"+line, "\n#", 1))); err == nil {
			t.Errorf("it is read without its %s", line)
		}
	}
}
