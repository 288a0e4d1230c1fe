// Package ledger tests the ledger with real daemons: on real disks, under real
// signals, and across a network that breaks.
package ledger

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const (
	notes    = "notes" // an open bucket
	machines = "machines"

	// lease is the shortest that a node accepts.
	lease      = 10 * time.Second
	shortLease = "--ownership-ttl=10s"
)

// member prepares the nth member of a LAN, which is to have the address 10.1.0.n.
func member(l *lab.Lab, lan *lab.Net, n int, args ...string) *lab.Daemon {
	return l.Host(fmt.Sprint("node", n), lan).Daemon(append([]string{"--address", fmt.Sprintf("10.1.0.%d/24", n)}, args...)...)
}

// settle starts the daemons and waits until they agree.
func settle(l *lab.Lab, daemons ...*lab.Daemon) {
	l.StartAll(daemons...)
	l.WaitSettled(lab.Patience, daemons...)
}

// entry is a line of edgevpn ledger list --json.
type entry struct {
	Key     string `json:"key"`
	Value   string `json:"value"`
	Owner   string `json:"owner"`
	Version uint64 `json:"version"`
}

// entries returns the daemon's copy of a bucket, by key.
func entries(t *testing.T, d *lab.Daemon, bucket string) map[string]entry {
	t.Helper()
	text, err := d.Request(http.MethodGet, "/api/entries?bucket="+bucket, "")
	check(t, err)
	var list []entry
	check(t, json.Unmarshal([]byte(text), &list))
	byKey := map[string]entry{}
	for _, e := range list {
		byKey[e.Key] = e
	}
	return byKey
}

// put is edgevpn ledger put on notes, for tests that write too much to run a command each time.
func put(d *lab.Daemon, key, value string) error {
	_, err := d.Request(http.MethodPut, "/api/ledger/"+notes+"/"+key, fmt.Sprintf("%q", value))
	return err
}

// readNotes returns the strings in the daemon's notes.
func readNotes(t *testing.T, d *lab.Daemon) map[string]string {
	t.Helper()
	values := map[string]string{}
	for key, e := range entries(t, d, notes) {
		var value string
		check(t, json.Unmarshal([]byte(e.Value), &value))
		values[key] = value
	}
	return values
}

// waitNotes waits until each daemon has exactly these notes.
func waitNotes(t *testing.T, l *lab.Lab, want map[string]string, daemons ...*lab.Daemon) {
	t.Helper()
	for _, d := range daemons {
		l.Wait(fmt.Sprintf("%s to have exactly the notes %.300s", d.Host.Name, fmt.Sprint(want)), lab.Patience,
			func() bool { return maps.Equal(readNotes(t, d), want) })
	}
}

// waitOwner waits until each daemon has the key as that owner's, or, for "", does not have it.
func waitOwner(t *testing.T, l *lab.Lab, bucket, key, owner string, daemons ...*lab.Daemon) {
	t.Helper()
	for _, d := range daemons {
		l.Wait(fmt.Sprintf("%s to see the owner of %s/%s as %q", d.Host.Name, bucket, key, owner), lease+lab.Patience,
			func() bool { return entries(t, d, bucket)[key].Owner == owner })
	}
}

// refused runs a command that must fail, and returns what it said.
func refused(t *testing.T, d *lab.Daemon, args ...string) string {
	t.Helper()
	result := d.Try(args...)
	if result.Code <= 0 || result.Stderr == "" {
		t.Fatalf("%v on %s should be refused with a reason: %v", args, d.Host.Name, result)
	}
	return result.Stderr
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
