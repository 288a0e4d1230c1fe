package store

import (
	"bytes"
	"os"
	"reflect"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain/replica"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// foreign is filled, with free pages, in the other byte order. test/small has files that such machines wrote.
func foreign(t *testing.T) (path string, file []byte, state replica.State) {
	path, state = filled(t)
	s, _, err := Open(path, protocol.NetworkID{})
	check(t, err)
	state.Meta.Seq++
	check(t, s.Save(replica.Batch(state)))
	check(t, s.Close())
	file, err = os.ReadFile(path)
	check(t, err)
	check(t, reverseByteOrder(file))
	check(t, os.WriteFile(path, file, 0o600))
	if !hasOtherByteOrder(path) {
		t.Fatal("the file is as it was")
	}
	return path, file, state
}

func TestAFileOfTheOtherByteOrderOpensWhole(t *testing.T) {
	path, _, want := foreign(t)
	for range 2 {
		s, got, err := Open(path, protocol.NetworkID{})
		check(t, err)
		if !reflect.DeepEqual(got, want) || s.Damage != nil {
			t.Fatalf("it holds %+v; damage: %v", got, s.Damage)
		}
		want.Meta.Seq++
		check(t, s.Save(replica.Batch(want)))
		check(t, s.Close())
	}
}

func TestADamagedFileOfTheOtherByteOrderIsSetAsideAsItWas(t *testing.T) {
	path, file, _ := foreign(t)
	file = file[:3*os.Getpagesize()]
	check(t, os.WriteFile(path, file, 0o600))
	s, _, err := Open(path, protocol.NetworkID{})
	check(t, err)
	defer s.Close()
	if aside, _ := os.ReadFile(path + DamagedSuffix); s.Damage == nil || !bytes.Equal(aside, file) {
		t.Errorf("the damage is %v, and %d bytes are set aside", s.Damage, len(aside))
	}
}

func FuzzReverseByteOrder(f *testing.F) {
	f.Add(uint(4096+pageHeaderSize), []byte{1})
	f.Add(uint(5*4096+countAt), []byte{0xff, 0xff})
	f.Fuzz(func(t *testing.T, at uint, damage []byte) {
		path, file, _ := foreign(t)
		copy(file[at%uint(len(bytes.TrimRight(file, "\x00"))):], damage)
		check(t, os.WriteFile(path, file, 0o600))
		s, _, err := Open(path, protocol.NetworkID{})
		check(t, err)
		check(t, s.Close())
	})
}
