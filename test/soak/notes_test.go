//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"time"
)

// keysPerMember is several rounds' worth, so no write is replaced before it has been checked.
const keysPerMember = 4 * stepsPerRound

// notes is what an open bucket must hold: each key's last acknowledged write.
type notes struct {
	want         map[string]string
	next         map[*member]int
	acknowledged int
}

// write has a member set its next key or, now and then, delete it.
func (n *network) write(m *member) {
	if n.notes.want == nil {
		n.notes.want, n.notes.next = map[string]string{}, map[*member]int{}
	}
	key := fmt.Sprint(m.Host.Name, "-", n.notes.next[m]%keysPerMember)
	n.notes.next[m]++
	method, value := http.MethodPut, fmt.Sprintf(`"%0100d"`, n.notes.acknowledged)
	if _, exists := n.notes.want[key]; exists && n.rand.IntN(4) == 0 {
		method, value = http.MethodDelete, ""
		delete(n.notes.want, key)
	} else {
		n.notes.want[key] = value
	}
	_, err := m.Request(method, "/api/ledger/notes/"+key, value)
	n.must(err)
	n.notes.acknowledged++
}

func (n *network) writeEverywhere() {
	for _, m := range n.members {
		if m.Running() {
			n.write(m)
		}
	}
}

// checkNotes waits until every member holds exactly what was acknowledged, and returns how long that took.
func (n *network) checkNotes() time.Duration {
	began := time.Now()
	for _, m := range n.members {
		var got map[string]string
		n.Wait("a verdict on the notes", 2*patience, func() bool {
			got = n.readNotes(m)
			return maps.Equal(got, n.notes.want) || time.Since(began) > patience
		})
		all := maps.Clone(got)
		maps.Copy(all, n.notes.want)
		for key := range all {
			if got[key] != n.notes.want[key] {
				n.t.Errorf("%s has %s = %q, but %q was acknowledged", m.Host.Name, key, got[key], n.notes.want[key])
			}
		}
	}
	if n.t.Failed() {
		n.t.FailNow()
	}
	return time.Since(began)
}

func (n *network) readNotes(m *member) map[string]string {
	text, err := m.Request(http.MethodGet, "/api/entries?bucket=notes", "")
	n.must(err)
	var entries []struct{ Key, Value string }
	n.must(json.Unmarshal([]byte(text), &entries))
	values := map[string]string{}
	for _, e := range entries {
		values[e.Key] = e.Value
	}
	return values
}
