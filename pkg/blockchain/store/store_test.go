package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.etcd.io/bbolt"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/blockchain/vclock"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filled returns the path of a closed store, and what it holds.
func filled(t *testing.T) (string, replica.State) {
	owner := protocol.PeerID(bytes.Repeat([]byte{7}, 32))
	state := replica.State{
		Meta:       replica.Meta{Self: owner, Epoch: 1 << 63, Seq: 40},
		KeyStates:  map[protocol.Hash]merge.KeyState{},
		Clocks:     map[protocol.Origin]vclock.Seen{{Peer: owner, Epoch: 1 << 63}: {{First: 1, Last: 40}}},
		DeadOwners: map[peer.ID]replica.DeadOwner{owner: {Died: 1}},
	}
	for i := range 60 {
		e := entry.Entry{Bucket: "notes", Key: fmt.Sprint(i), Value: `"value"`, Owner: owner, Version: 1<<62 + 1, Sig: []byte{1}}
		state.KeyStates[e.Name().Hash()] = merge.KeyState{{Event: entry.Event{Entry: e}, Standing: merge.Established}}
	}
	path := filepath.Join(t.TempDir(), "ledger.db")
	s, _, err := Open(path, protocol.NetworkID{})
	check(t, err)
	check(t, s.Save(replica.Batch(state)))
	check(t, s.Close())
	return path, state
}

func TestWhatIsSavedIsLoadedAndWhatIsEmptyIsRemoved(t *testing.T) {
	path, want := filled(t)
	s, got, err := Open(path, protocol.NetworkID{})
	check(t, err)
	defer s.Close()
	if !reflect.DeepEqual(got, want) || s.Damage != nil {
		t.Fatalf("it holds %+v; damage: %v", got, s.Damage)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}

	for hash := range want.KeyStates {
		want.KeyStates[hash] = nil
	}
	want.DeadOwners[want.Meta.Self] = replica.DeadOwner{}
	check(t, s.Save(replica.Batch(want)))
	if got, err = s.Load(); err != nil || len(got.KeyStates)+len(got.DeadOwners) != 0 || len(got.Clocks) != 1 {
		t.Errorf("it still holds %+v, %v", got, err)
	}
}

func TestAnotherNetworksStoreIsLeftAlone(t *testing.T) {
	path, _ := filled(t)
	if _, _, err := Open(path, protocol.NetworkID{1}); err == nil || !strings.Contains(err.Error(), "belongs to network") {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(path + DamagedSuffix); err == nil {
		t.Error("it was set aside")
	}
}

func TestABranchThatLeadsToItselfIsSetAside(t *testing.T) {
	path, _ := filled(t)
	s, _, err := Open(path, protocol.NetworkID{})
	check(t, err)
	var branch int
	check(t, s.db.View(func(tx *bbolt.Tx) error {
		branch = int(tx.Bucket([]byte(keyStatesBucket)).Root())
		return nil
	}))
	check(t, s.Close())
	file, err := os.ReadFile(path)
	check(t, err)
	binary.NativeEndian.PutUint64(file[branch*os.Getpagesize()+pageHeaderSize+childAt:], uint64(branch))
	check(t, os.WriteFile(path, file, 0o600))

	s, _, err = Open(path, protocol.NetworkID{})
	check(t, err)
	defer s.Close()
	if s.Damage == nil || !strings.Contains(s.Damage.Error(), "no tree") {
		t.Errorf("the damage is %v", s.Damage)
	}
}

// Damage must never crash the node, keep it from starting, or yield a record that was not saved.
func TestADamagedFileIsSetAsideOrHarmless(t *testing.T) {
	path, want := filled(t)
	good, err := os.ReadFile(path)
	check(t, err)
	good = good[:(len(bytes.TrimRight(good, "\x00"))/os.Getpagesize()+1)*os.Getpagesize()]
	random, setAside := rand.New(rand.NewPCG(1, 1)), 0
	for i := range 150 {
		bad, at := bytes.Clone(good), 2*os.Getpagesize()+random.IntN(len(good)-2*os.Getpagesize())
		switch page := at - at%os.Getpagesize(); i % 5 {
		case 0:
			bad = bad[:at]
		case 1:
			clear(bad[page : page+os.Getpagesize()])
		case 2:
			bad[page+random.IntN(64)] ^= 1 << random.IntN(8) // where a page says what it holds
		default:
			bad[at] ^= 1 << random.IntN(8)
		}
		path := fmt.Sprint(path, i)
		check(t, os.WriteFile(path, bad, 0o600))
		s, got, err := Open(path, protocol.NetworkID{})
		if err != nil {
			t.Fatalf("damage %d: %v", i, err)
		}
		if aside, _ := os.ReadFile(path + DamagedSuffix); s.Damage != nil {
			if setAside++; !bytes.Equal(aside, bad) || len(got.KeyStates) > 0 {
				t.Errorf("damage %d: %d bytes are set aside, and %d keys loaded", i, len(aside), len(got.KeyStates))
			}
		} else if !reflect.DeepEqual(got, want) {
			t.Errorf("damage %d goes unnoticed, and leaves %d keys", i, len(got.KeyStates))
		}
		if err := s.Save(replica.Batch(want)); err != nil {
			t.Errorf("damage %d: %v", i, err)
		}
		check(t, s.Close())
	}
	if setAside < 50 {
		t.Errorf("only %d files were set aside", setAside)
	}
}

func TestWhatAPowerCutLeavesIsSetAside(t *testing.T) {
	path, _ := filled(t)
	good, err := os.ReadFile(path)
	check(t, err)
	page := os.Getpagesize()
	for _, left := range [][]byte{nil, good[:1], good[:page], good[:2*page], good[:4*page], make([]byte, len(good))} {
		check(t, os.WriteFile(path, left, 0o600))
		s, _, err := Open(path, protocol.NetworkID{})
		check(t, err)
		if check(t, s.Close()); s.Damage == nil {
			t.Errorf("%d bytes pass for a ledger", len(left))
		}
	}
}
