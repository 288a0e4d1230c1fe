package discovery_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// clone returns a daemon with a copy of the state of d, which it restarts.
func clone(t *testing.T, d *lab.Daemon, host *lab.Host) *lab.Daemon {
	t.Helper()
	d.Stop()
	duplicate := host.Daemon(d.Args...)
	if err := os.CopyFS(duplicate.StateDir, os.DirFS(d.StateDir)); err != nil {
		t.Fatal(err)
	}
	d.Start()
	return duplicate
}

func TestClonedStateDirectory(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	r := l.Host("r", l.Internet()).Start()
	b := l.Host("b", l.Internet()).Start(r.Bootstrap())
	hostA, routerA := home(l, "a", lab.Ordinary)
	hostC, routerC := home(l, "copy", lab.Ordinary)
	a := hostA.Start(r.Bootstrap())
	l.WaitSettled(lab.Patience, r, a, b)
	duplicate := clone(t, a, hostC)
	pingAll(lab.Patience, a, b, r)
	duplicate.Start()

	for d, other := range map[*lab.Daemon]*lab.Router{a: routerC, duplicate: routerA} {
		if warning := d.WaitWarning("duplicate-identity", lab.Patience); !strings.Contains(warning, other.IPv4().String()) ||
			!strings.Contains(warning, "edgevpn identity reset") {
			t.Errorf("%s says: %s", d.Host.Name, warning)
		}
	}
	r.WaitWarning("duplicate-identity", lab.Patience)
	admitted := func() uint64 { return r.Status().Counters["links_admitted"] + b.Status().Counters["links_admitted"] }
	before := admitted()
	l.Always("no reconnect storm", 4*time.Second, func() bool { return admitted() <= before+3 })
	b.Host.WaitPing(a.IPv6(), lab.Patience)

	duplicate.Stop()
	duplicate.CLI("identity", "reset")
	duplicate.Start()
	l.WaitSettled(lab.Patience, r, a, b, duplicate)
	pingAll(lab.Patience, a, duplicate, b)
	for _, d := range []*lab.Daemon{a, duplicate, r} {
		d.WaitFor("the warning to go", lab.Patience, func(s lab.Status) bool { return s.Warning("duplicate-identity") == "" })
	}
}

func TestClonesAloneOnALAN(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a := l.Host("a", lan).Start("start")
	duplicate := clone(t, a, l.Host("copy", lan)).Start()
	a.WaitWarning("duplicate-identity", lab.Patience)
	duplicate.WaitWarning("duplicate-identity", lab.Patience)
}
