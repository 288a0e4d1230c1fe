package roster

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// entrust has an admin give others the key of the authority with that root, which it makes if need be.
func (o *office) entrust(by key, root string, to ...peer.ID) {
	a := Authority{Root: []byte(root)}
	for _, known := range o.Authorities() {
		if known.ID() == a.ID() {
			a = known
		}
	}
	o.learn(must(o.as(by).Entrust(a, new(protocol.Sealed), to, nil)))
}

func (o *office) wantAuthority(t *testing.T, want string) {
	t.Helper()
	var got []byte
	for _, a := range o.Authorities() {
		if !a.Retired {
			got = append(got, a.Root...)
		}
	}
	if string(got) != want {
		t.Errorf("the authority in force is %q, want %q", got, want)
	}
}

func TestATheftRetiresTheAuthority(t *testing.T) {
	t.Run("though the statement that gave the thief its key is void", func(t *testing.T) {
		b := newBurglary("")
		b.learn(must(b.as(b.root).Appoint(b.member.id)))
		b.entrust(b.admin, "first", b.admin.id, b.member.id)
		b.learn(must(b.as(b.root).Appoint(b.hired.id)))
		b.entrust(b.member, "first", b.hired.id)
		b.wantAuthority(t, "first")
		b.undo(t, Theft{Since: stolenAt})
		b.wantAuthority(t, "")
		b.entrust(b.member, "second", b.member.id, b.hired.id)
		b.wantAuthority(t, "second")
	})
	t.Run("of the first admin key, which can appoint a holder", func(t *testing.T) {
		secret := newKey()
		b := newBurglary(secret.id)
		b.clock = minute(3)
		b.learn(must(b.as(b.root).Appoint(b.member.id)))
		b.entrust(b.member, "first", b.member.id)
		b.wantAuthority(t, "first")
		b.recover(t, secret, Theft{Since: stolenAt})
		b.wantAuthority(t, "")
	})
}

// Sites are known by these names, so no release may derive another.
func TestTheDomainFollowsFromTheIDAndTheFirstKey(t *testing.T) {
	n := Network{ID: protocol.NetworkID{1}, Root: "a"}
	if got := n.Domain(); got != "xl4ifxcvynon3tu3.internal" {
		t.Errorf("the domain is %s", got)
	}
	if (Network{ID: n.ID, Root: "b"}).Domain() == n.Domain() || (Network{ID: n.ID, Root: "a", Recovery: "c"}).Domain() != n.Domain() {
		t.Error("it does not follow from those alone")
	}
}
