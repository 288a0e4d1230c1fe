package token

import (
	"errors"
	"strings"
	"testing"
)

func TestWhatPastingLeavesBesideASecretIsNoticed(t *testing.T) {
	n := Generate(DefaultInterval)
	for _, around := range [][2]string{{"", "&nbsp;"}, {"", "&#160;"}, {"", "=20"}, {"´", "´"}, {"「", "」"}, {"=E2=80=9C", "=E2=80=9D"}} {
		_, err := Parse([]byte(strings.Replace(n.YAML(), n.RoomName, around[0]+n.RoomName+around[1], 1)))
		pasted, noticed := errors.AsType[*PastedError](err)
		if !noticed || strings.Contains(err.Error(), n.RoomName) {
			t.Fatalf("with %q around a secret: %v", around, err)
		}
		// Members that do run with it can still invite others.
		if again, err := Parse([]byte(pasted.Verbatim.Base64())); err != nil || again.ID() != pasted.Verbatim.ID() {
			t.Errorf("with %q around a secret, the network's own token gives %v, %v", around, again, err)
		}
	}
}
