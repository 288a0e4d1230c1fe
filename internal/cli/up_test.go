package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mudler/edgevpn/api/types"
)

func TestThePromptTakesAWholePaste(t *testing.T) {
	long := strings.Repeat("x", 5000)
	for keys, want := range map[string]string{
		"abc\r": "abc\n", "ab\rcd\r": "ab\ncd\n", "\x7fabx\x7fc\r": "abc\n", "no\x15yes\x04more": "yes", "ab\x03c\r": "", long + "\r": long + "\n",
	} {
		if got, err := readPaste(t.Context(), iotest.HalfReader(strings.NewReader(keys))); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%.20q gives %.20q, %v", keys, got, err)
		}
	}
}

func TestWhereMembersAreCompleted(t *testing.T) {
	root := rootOf(newApp(io.Discard, io.Discard))
	for typed, want := range map[string]string{
		"ping": "true false", "ping -c 1": "true false", "ping -c": "false false", "ping nas": "false false", "revoke --instance work": "true false",
		"set --exit-node": "true true", "set --accept-routes-from": "true false", "set": "false false", "set --operator": "false false",
		"zone handover": "false false", "zone handover corp.example": "true false", "admin recover a": "true false", "": "false false",
	} {
		if got := fmt.Sprint(wantsMember(root, strings.Fields(typed))); got != want {
			t.Errorf("after %q: %s, want %s", typed, got, want)
		}
	}
}

func TestCompletionOffersNoNameThatAShellWouldExpand(t *testing.T) {
	status := types.Status{Peers: []types.Peer{
		{ID: "a", Name: "My NAS", DNSName: "my-nas.edgevpn.internal"}, {ID: "b", Name: "hub"},
		{Name: "$(date)"}, {Name: "`date`"}, {Name: "--purge"}, {Name: "a\nb"}, {Name: "*"}, {},
	}}
	status.Routes.Exits = []types.Exit{{ID: "b"}}
	for onlyExits, want := range map[bool]string{false: "hub\nmy-nas\n", true: "hub\n"} {
		var out strings.Builder
		if err := printMemberNames(&out, status, onlyExits); err != nil || out.String() != want {
			t.Errorf("got %q, %v; want %q", out.String(), err, want)
		}
	}
}
