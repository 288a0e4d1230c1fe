package hostfilter

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/godbus/dbus/v5"
)

// startBus gives the test a system bus of its own.
func startBus(t *testing.T) *dbus.Conn {
	t.Helper()
	config := filepath.Join(t.TempDir(), "bus.conf")
	must(t, os.WriteFile(config, []byte(`<busconfig><listen>unix:tmpdir=/tmp</listen><auth>EXTERNAL</auth>
		<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`), 0o600))
	if _, err := exec.LookPath("dbus-daemon"); err != nil {
		t.Skip("dbus-daemon is missing: run `make tools`")
	}
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--nofork", "--nosyslog", "--print-address", "--config-file", config)
	daemon.Cancel = func() error { return daemon.Process.Signal(syscall.SIGTERM) } // a shell's background job ignores SIGINT
	out, err := daemon.StdoutPipe()
	must(t, err)
	must(t, daemon.Start())
	t.Cleanup(func() { _ = daemon.Wait() })
	address, err := bufio.NewReader(out).ReadString('\n')
	must(t, err)
	t.Setenv("DBUS_SYSTEM_BUS_ADDRESS", strings.TrimSpace(address))
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(t.Context()))
	must(t, err)
	return bus
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeFirewalld has the calls for zones' rich rules, with firewalld's signatures.
type fakeFirewalld struct {
	mu      sync.Mutex
	targets map[string]string
	active  map[string]map[string][]string
	rules   map[string][]string
}

func (f *fakeFirewalld) serve(t *testing.T, bus *dbus.Conn) {
	t.Helper()
	must(t, bus.ExportMethodTable(map[string]any{"getDefaultZone": func() (string, *dbus.Error) { return "public", nil }}, firewalldObject, firewalldService))
	must(t, bus.ExportMethodTable(map[string]any{
		"getZones":       func() ([]string, *dbus.Error) { return slices.Sorted(maps.Keys(f.targets)), nil },
		"getActiveZones": func() (map[string]map[string][]string, *dbus.Error) { return f.active, nil },
		"getRichRules":   func(zone string) ([]string, *dbus.Error) { return f.rulesOf(zone), nil },
		"getZoneSettings2": func(zone string) (map[string]dbus.Variant, *dbus.Error) {
			return map[string]dbus.Variant{"target": dbus.MakeVariant(f.targets[zone]), "rules_str": dbus.MakeVariant(f.rulesOf(zone))}, nil
		},
		"addRichRule":    func(zone, rule string, _ int32) (string, *dbus.Error) { return zone, f.set(zone, rule, true) },
		"removeRichRule": func(zone, rule string) (string, *dbus.Error) { return zone, f.set(zone, rule, false) },
	}, firewalldObject, firewalldService+".zone"))
	_, err := bus.RequestName(firewalldService, 0)
	must(t, err)
}

func (f *fakeFirewalld) rulesOf(zone string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.rules[zone])
}

func (f *fakeFirewalld) set(zone, rule string, present bool) *dbus.Error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch at := slices.Index(f.rules[zone], rule); {
	case present == (at >= 0):
		return dbus.MakeFailedError(fmt.Errorf("%s is so already in %s", rule, zone))
	case present:
		f.rules[zone] = append(f.rules[zone], rule)
	default:
		f.rules[zone] = slices.Delete(f.rules[zone], at, at+1)
	}
	return nil
}

func TestFirewalldOpensAPortBehindTheAdministratorsRules(t *testing.T) {
	const theirs = `rule port port="51820" protocol="udp" accept`
	f := &fakeFirewalld{
		targets: map[string]string{"public": "default", "external": "DROP", "home": "default", "work": "default", "trusted": "ACCEPT", "drop": "DROP", "block": "%%REJECT%%"},
		active: map[string]map[string][]string{
			"external": {"interfaces": {"eth1"}}, "trusted": {"interfaces": {"edgevpn0"}},
			"home": {"sources": {"192.168.1.0/24"}}, "drop": {"sources": {"192.0.2.0/24"}}, "block": {"sources": {"ipset:banned"}},
		},
		rules: map[string][]string{"public": {theirs}},
	}
	f.serve(t, startBus(t))
	want := func(ours ...string) {
		t.Helper()
		for zone := range f.targets {
			want := map[string][]string{"public": append([]string{theirs}, ours...), "external": ours, "home": ours}[zone]
			if got := f.rulesOf(zone); !slices.Equal(got, want) {
				t.Errorf("the zone %s has %q, want %q", zone, got, want)
			}
		}
	}
	const first, second = `rule priority="31530" port port="51820" protocol="udp" accept`, `rule priority="30922" port port="51821" protocol="udp" accept`
	for range 2 {
		must(t, OpenFirewalldPort(t.Context(), "edgevpn0", 51820))
		must(t, OpenFirewalldPort(t.Context(), "evpn-work", 51821))
		want(first, second)
	}
	if err := f.set("work", first, true); err != nil { // from when that zone had an interface
		t.Fatal(err)
	}
	must(t, OpenFirewalldPort(t.Context(), "edgevpn0", 0))
	want(second)
	must(t, OpenFirewalldPort(t.Context(), "evpn-work", 0))
	want()
}
