package merge

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const ceiling = 1000

// cast holds the owners, by name. All are live but "dead" and "silent".
type cast map[string]entry.Signer

func newCast(t *testing.T) cast {
	c := cast{}
	for i, name := range []string{"a", "b", "c", "dead", "silent"} {
		key, _, err := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{byte(i)}, 32)))
		if err == nil {
			c[name], err = entry.NewSigner(key)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func (c cast) name(id peer.ID) string {
	for name, signer := range c {
		if signer.ID() == id {
			return name
		}
	}
	return "?"
}

func (c cast) judge(mode Mode) Judge {
	return Judge{
		Mode: mode, Verify: entry.Verify, Ceiling: ceiling, Wall: time.Unix(0, 0),
		Policy: policy.Bucket{Owned: true, OwnerOf: policy.OwnerInValue, Expiry: policy.Liveness, Reclaimable: true},
		Life: func(id peer.ID) Life {
			if life, special := map[string]Life{"dead": Dead, "silent": Doubted}[c.name(id)]; special {
				return life
			}
			return Live
		},
	}
}

func (c cast) claim(owner string, version uint64) entry.Entry {
	value := entry.Data(fmt.Sprintf(`{"PeerID":%q}`, c[owner].ID()))
	return entry.Entry{Bucket: "bucket", Key: "key", Value: value, Version: version}.SignedBy(c[owner])
}

func (c cast) tombstone(owner string, version uint64) entry.Entry {
	return entry.Entry{Bucket: "bucket", Key: "key", Deleted: true, Version: version}.SignedBy(c[owner])
}

// show lists a key state's visible records, as "owner:version standing".
func (c cast) show(keyState KeyState) string {
	var visible []string
	for _, r := range keyState {
		if r.Visible() {
			visible = append(visible, fmt.Sprintf("%s:%d %s", c.name(r.Owner), r.Version, r.Standing))
		}
	}
	slices.Sort(visible)
	return strings.Join(visible, ", ")
}

func held(e entry.Entry, standing Standing) KeyState {
	return KeyState{{Event: entry.Event{Entry: e}, Standing: standing}}
}

func offer(e entry.Entry, hint protocol.Hint) Offer {
	return Offer{Event: entry.Event{Entry: e}, Hint: hint}
}

func after(before KeyState, v Verdict) KeyState {
	if v.KeyState == nil {
		return before
	}
	return v.KeyState
}

func TestRules(t *testing.T) {
	c := newCast(t)
	settled, tombstoned := held(c.claim("a", 5), Established), held(c.tombstone("a", 6), Lapsed)
	unsigned, forged, binding := c.claim("a", 6), c.claim("a", 6), c.claim("a", 6).SignedBy(c["b"])
	unsigned.Sig, forged.Version = nil, 7
	trusted := offer(c.claim("b", 6), protocol.HintSettled)
	trusted.Trusted = true

	const same = "a:5 established"
	for name, test := range map[string]struct {
		held    KeyState
		in      Offer
		want    string
		refused Reason
	}{
		"first claim":                   {nil, offer(c.claim("a", 5), ""), "a:5 provisional", ""},
		"owner's update":                {settled, offer(c.claim("a", 6), ""), "a:6 established", ""},
		"the same again":                {settled, offer(c.claim("a", 5), ""), same, ""},
		"rollback":                      {settled, offer(c.claim("a", 4), protocol.HintSettled), same, Stale},
		"no signature":                  {settled, offer(unsigned, ""), same, Unsigned},
		"bad signature":                 {settled, offer(forged, ""), same, BadSignature},
		"binding a victim":              {nil, offer(binding, ""), "", WrongOwner},
		"version in the future":         {settled, offer(c.claim("a", ceiling+1), ""), same, Future},
		"takeover by a later claim":     {settled, offer(c.claim("b", 9), ""), same, Taken},
		"takeover by a backdated claim": {settled, offer(c.claim("b", 1), ""), same, Taken},
		"faked partition":               {settled, trusted, same + ", b:6 rival", ""},
		"earlier of two new claims":     {held(c.claim("a", 5), Provisional), offer(c.claim("b", 4), ""), "b:4 provisional", ""},
		"later of two new claims":       {held(c.claim("a", 5), Provisional), offer(c.claim("b", 6), ""), "a:5 provisional", Outrun},
		"incumbent over our lone claim": {held(c.claim("a", 5), Unacknowledged), trusted, "b:6 established", ""},
		"trusted peer over a stranger":  {held(c.claim("a", 5), Hearsay), trusted, "a:5 rival, b:6 established", ""},
		"owner's tombstone":             {settled, offer(c.tombstone("a", 6), ""), "", ""},
		"another's tombstone":           {settled, offer(c.tombstone("b", 6), protocol.HintReaps), same, NotOwner},
		"a loser's withdrawal":          {settled, offer(c.tombstone("b", 6), protocol.HintWithdraws), same, Moot},
		"replay over a tombstone":       {tombstoned, offer(c.claim("a", 5), protocol.HintSettled), "", Stale},
		"claim after a tombstone":       {tombstoned, offer(c.claim("b", 2), ""), "b:2 provisional", ""},
		"claim over a dead owner":       {held(c.claim("dead", 5), Established), offer(c.claim("b", 6), ""), "b:6 provisional", ""},
		"claim over a silent owner":     {held(c.claim("silent", 5), Established), offer(c.claim("b", 6), ""), "silent:5 established", Taken},
		"reaping a dead owner":          {held(c.claim("dead", 5), Established), offer(c.tombstone("b", 6), protocol.HintReaps), "", ""},
		"reaping a silent owner": {
			held(c.claim("silent", 5), Established), offer(c.tombstone("b", 6), protocol.HintReaps), "silent:5 established", Undialled,
		},
		"replay of a dead owner's entry": {nil, offer(c.claim("dead", 5), protocol.HintSettled), "", Expired},
	} {
		v := c.judge(Enforce).Merge(test.held, test.in)
		if got := c.show(after(test.held, v)); got != test.want || v.Refused != test.refused || v.Observed != "" {
			t.Errorf("%s: got %q, refused %q; want %q, refused %q", name, got, string(v.Refused), test.want, string(test.refused))
		}
	}
}

func TestObserveAcceptsWhatEnforceRefusesUnlessTheRowIsStrict(t *testing.T) {
	c := newCast(t)
	settled := held(c.claim("a", 5), Established)
	unsigned, forged := c.claim("a", 6), c.claim("a", 6)
	unsigned.Sig, forged.Version = nil, 7
	for reason, e := range map[Reason]entry.Entry{
		Unsigned: unsigned, BadSignature: forged, WrongOwner: c.claim("a", 6).SignedBy(c["b"]),
		Taken: c.claim("b", 6), NotOwner: c.tombstone("b", 6),
	} {
		for mode, observed := range map[Mode]Reason{Observe: reason, Off: ""} {
			j := c.judge(mode)
			if v := j.Merge(settled, offer(e, "")); v.KeyState == nil || c.show(v.KeyState) == c.show(settled) || v.Observed != observed {
				t.Errorf("%s under %s: %+v", string(reason), mode, v)
			}
			j.Policy.Strict = true
			if v := j.Merge(settled, offer(e, "")); v.KeyState != nil || v.Refused != reason {
				t.Errorf("%s under %s, in a strict bucket: %+v", string(reason), mode, v)
			}
		}
	}
}

func TestTiesHaveOneWinnerInAnyOrder(t *testing.T) {
	c := newCast(t)
	tied := []entry.Entry{c.claim("a", 5), c.claim("b", 5), c.claim("c", 5)}
	for _, row := range []policy.Bucket{{Owned: true}, {}} {
		j, outcomes := c.judge(Enforce), map[string]bool{}
		j.Policy = row
		for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			var keyState KeyState
			for _, i := range order {
				keyState = after(keyState, j.Merge(keyState, offer(tied[i], "")))
			}
			outcomes[c.show(keyState)] = true
		}
		if len(outcomes) != 1 || outcomes[""] {
			t.Errorf("owned: %t; the outcomes are %v", row.Owned, outcomes)
		}
	}
}

func TestWhatWasCollectedOrIsForbiddenStaysOut(t *testing.T) {
	c := newCast(t)
	j := c.judge(Off)
	j.Policy, j.Floor = policy.Bucket{}, 5
	for version, want := range map[uint64]Reason{5: Collected, 6: ""} {
		if v := j.Merge(nil, offer(c.claim("a", version), "")); v.Refused != want {
			t.Errorf("version %d over a floor of 5: %+v", version, v)
		}
	}
	j.Permit = func(entry.Entry) error { return errors.ErrUnsupported }
	if v := j.Merge(nil, offer(c.claim("a", 6), "")); v.Refused != Forbidden || !errors.Is(v.Detail, errors.ErrUnsupported) {
		t.Errorf("a forbidden entry: %+v", v)
	}
}

func TestParseMode(t *testing.T) {
	for text, want := range map[string]Mode{"enforce": Enforce, " Observe\r\n": Observe, "log-only": Observe, "OFF": Off} { //nolint:gocritic // the spaces are the point
		if got, err := ParseMode(text); got != want || err != nil {
			t.Errorf("%q reads as %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "enforced", "false"} {
		if got, err := ParseMode(text); got == Off || err == nil {
			t.Errorf("%q reads as %s, %v", text, got, err)
		}
	}
}
