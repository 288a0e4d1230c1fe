package discovery_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// buildShiftable builds edgevpn with testdata/clock linked in.
func buildShiftable(t *testing.T, host *lab.Host) string {
	t.Helper()
	main, err := filepath.Abs("../../cmd/edgevpn")
	if err != nil {
		t.Fatal(err)
	}
	extra := host.WriteFile("shift.go", `package main; import _ "github.com/mudler/edgevpn/test/discovery/testdata/clock"`)
	overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(main, "shift.go"): extra}})
	binary := filepath.Join(host.Dir, "edgevpn-shiftable")
	build := exec.CommandContext(t.Context(), "go", "build", "-pgo=off", "-buildvcs=false", "-ldflags=-s -checklinkname=0",
		"-overlay", host.WriteFile("overlay.json", string(overlay)), "-o", binary, main)
	build.Env = append(os.Environ(), "GOTMPDIR="+host.Dir)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return binary
}

func TestWrongClock(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	o := startOutsider(l)
	r := l.Host("r", l.Internet()).Start(o.bootstrap())
	b := l.Host("b", l.Internet()).Start(o.bootstrap())
	host, _ := home(l, "a", lab.Ordinary)
	a := host.Daemon(o.bootstrap()) // so even the rendezvous has to do without the time
	a.Binary = buildShiftable(t, host)

	for i, step := range []struct {
		shift int64
		named string
	}{{60 - time.Now().Unix(), "years behind"}, {0, ""}, {-86400, "24 hours behind"}} {
		a.Env = []string{fmt.Sprint("CLOCK_SHIFT=", step.shift)}
		a.Start()
		pingAll(lab.Patience, a, b, r)
		value := fmt.Sprint("written", i)
		a.CLI("ledger", "put", "notes", "key", value)
		l.Wait("the write to arrive", lab.Patience, func() bool { return strings.Contains(b.Try("ledger", "get", "notes", "key").String(), value) })
		l.WaitSettled(lab.Patience, a, b, r)
		if warning := a.Status().Warning("clock-skew"); !strings.Contains(warning, step.named) || step.named == "" && warning != "" {
			t.Errorf("shifted by %d s, status says %q", step.shift, warning)
		}
		if got := netcheck(t, a).ClockOffsetMS; got == nil || (time.Duration(*got-1000*step.shift)*time.Millisecond).Abs() > lab.Patience {
			t.Errorf("shifted by %d s, netcheck says %v", step.shift, got)
		}
		if warning := b.Status().Warning("clock-skew"); warning != "" {
			t.Errorf("a member with the right time says %q", warning)
		}
		a.Stop()
	}
}
