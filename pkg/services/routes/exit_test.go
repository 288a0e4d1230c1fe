package routes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// listOf resolves a list in which each name is a peer ID, and a group holds a, b and c.
func listOf(text string) []exitEntry {
	entries, _ := parseExits(text, nil)
	for i, e := range entries {
		if entries[i].members = []peer.ID{peer.ID(e.word)}; e.isGroup() {
			entries[i].members = []peer.ID{"a", "b", "c"}
		}
	}
	return entries
}

// traveller is a node that chooses among the exits a, b and c, by a clock of the test's.
type traveller struct {
	*situation
	t   *testing.T
	out choice
}

func newTraveller(t *testing.T, list string) *traveller {
	in := newSituation(Config{Exit: list}, map[peer.ID]protocol.Routes{"a": {Exit: true}, "b": {Exit: true}, "c": {Exit: true}, "rogue": {Exit: true}})
	in.exits, in.now, in.answers, in.runs = listOf(list), time.Unix(1e9, 0), map[peer.ID]bool{}, map[peer.ID]run{}
	return &traveller{situation: in, t: t}
}

// hears notes an answer after so many milliseconds, or with 0 silence.
func (v *traveller) hears(id peer.ID, milliseconds int) *traveller {
	r, answered := v.runs[id], milliseconds > 0
	if before, known := v.answers[id]; !known || before != answered {
		r = run{since: v.now, recovered: known && answered}
	}
	r.trip = time.Duration(milliseconds) * time.Millisecond
	v.answers[id], v.runs[id] = answered, r
	return v
}

func (v *traveller) after(d time.Duration) *traveller {
	v.now = v.now.Add(d)
	return v
}

func (v *traveller) uses(want peer.ID, why string) {
	v.t.Helper()
	v.out = choose(v.situation)
	v.history = v.out.exit
	var got peer.ID
	if routers := v.out.subnets.Routers[prefix("0.0.0.0/0")]; len(routers) > 0 {
		got = routers[0]
	}
	if told := fmt.Sprint(v.out.status.Exits, v.out.warnings); got != want || !v.out.plan.UseExit || !strings.Contains(told, why) {
		v.t.Fatalf("it uses %q and tells %s, want %q and %q", string(got), told, string(want), why)
	}
}

func TestAListIsReadAsPeopleTypeIt(t *testing.T) {
	entries, err := parseExits(" Hub ,, TAG: Exits\tAuto,my nas , 10.1.0.9 fd00::1\r\n", func(name string) bool { return strings.TrimSpace(name) == "my nas" })
	var got []string
	for _, e := range entries {
		got = append(got, fmt.Sprintf("%s/%s/%t", e.word, e.tag, e.auto))
	}
	if want := []string{"Hub//false", "TAG:Exits/exits/false", "Auto//true", "my nas//false", "10.1.0.9//false", "fd00::1//false"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	if _, err := parseExits(strings.Repeat("a,", MaxExitEntries+1), nil); err == nil {
		t.Error("a list has no bound")
	}
}

func FuzzParseExits(f *testing.F) {
	f.Add("a, tag: b auto")
	f.Fuzz(func(t *testing.T, text string) {
		if entries, err := parseExits(text, nil); err == nil && (len(entries) == 0) != (text == "") {
			t.Errorf("%q holds traffic back for %v", text, entries)
		}
	})
}

func TestAListFailsOverAndReturnsEverMoreSlowly(t *testing.T) {
	v := newTraveller(t, "rogue,a,b")
	v.uses("a", "exit-missing")
	v = newTraveller(t, "a,b")
	v.uses("a", "first in the list")
	v.hears("a", 90).hears("b", 1).after(time.Minute).uses("a", "standby")
	if !slices.Equal(v.out.probed, []peer.ID{"a", "b"}) {
		t.Errorf("it probes %q", v.out.probed)
	}
	for _, seconds := range []int{10, 20, 40, 80, 160, 320, 320} {
		hold := time.Duration(seconds) * time.Second
		v.hears("a", 0).uses("b", "as a does not answer")
		v.after(time.Second).hears("a", 90).uses("b", fmt.Sprintf("answered for %d s", seconds))
		if want := v.now.Add(hold); !v.out.again.Equal(want) {
			t.Errorf("it looks again at %v, want %v", v.out.again, want)
		}
		v.after(hold-1).uses("b", "until a has proved steady")
		v.after(1).uses("a", "first in the list")
	}
	v.after(forgetFailures).uses("a", "")
	delete(v.offers, "a")
	v.uses("b", "as a is offline or offers no exit")
	v.offers["a"] = protocol.Routes{Exit: true}
	v.runs["a"] = run{since: v.now, trip: 1}
	v.uses("b", "answered for 10 s")
	v.grants = allBut("b")
	v.uses("a", "")
	delete(v.offers, "a")
	v.uses("", "exit-unavailable")
}

func TestAnOutageOfTheHostsOwnMovesNoExit(t *testing.T) {
	v := newTraveller(t, "auto")
	v.hears("a", 10).hears("b", 50).hears("c", 90).uses("a", "")
	v.after(time.Minute).hears("a", 0).hears("b", 0).hears("c", 0).uses("a", "no exit of \"auto\" answers")
	v.after(time.Minute).hears("b", 50).uses("a", "")
	v.after(time.Second).hears("a", 10).uses("a", string(types.RouteInUse))
	v.hears("a", 0).hears("b", 0).uses("a", "")
	v.after(time.Minute).hears("b", 50).after(recoveryTime).uses("b", "")
}

func TestAGroupTakesTheNearestAndSticks(t *testing.T) {
	for _, list := range []string{"auto", "tag:exit"} {
		v := newTraveller(t, list)
		v.uses("", "being measured")
		v.hears("a", 80).uses("", "being measured")
		v.hears("b", 40).after(measureTime).uses("b", "the nearest")
		v.hears("a", 38).uses("b", "")
		v.after(time.Second).hears("c", 10).uses("c", "")
		v.after(settleTime).hears("b", 1).uses("c", "")
		if !slices.Equal(v.out.probed, []peer.ID{"c", "b"}) {
			t.Errorf("it probes %q, and not just the exit and a standby", v.out.probed)
		}
		v.hears("c", 0).uses("b", "")
		v.hears("b", 50).hears("c", 10).after(time.Hour).uses("b", "")
	}
}
