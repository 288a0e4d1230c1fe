package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/state"
)

func setting(name, value string) types.SettingsChange {
	return types.SettingsChange{Set: map[string]string{name: value}}
}

// changed returns the reading after a change, as a daemon makes it.
func changed(source *Source, kept Kept, change types.SettingsChange) (r Reading, err error) {
	if r, err = source.Read(kept); err != nil {
		return r, err
	}
	if kept, err = r.Change(change); err != nil {
		return r, err
	}
	if r, err = source.Read(kept); err != nil {
		return r, err
	}
	if _, err = ReadVPN(r.Context); err != nil {
		return r, err
	}
	return r, r.CheckEffect(change)
}

func shown(r Reading, name string) string {
	for _, s := range r.Settings(r) {
		if s.Name == name {
			return strings.TrimSpace(fmt.Sprintf("%q %s %s", s.Value, s.Source, s.Note))
		}
	}
	return "absent"
}

func TestOfSetAndTheFileTheLaterCounts(t *testing.T) {
	t.Setenv("EDGEVPNEXITNODE", "variable")
	path := filepath.Join(t.TempDir(), "settings")
	source := NewSource(parse(t, "--env-file", path), allFlags)
	var kept Kept
	for _, step := range []struct {
		file   string
		change types.SettingsChange
		want   string
	}{
		{want: `"variable" environment`},
		{change: setting("exit-node", " nas "), want: `"nas" set`},
		{change: types.SettingsChange{Reset: []string{"exit-node"}}, want: `"variable" environment`},
		{change: setting("exit-node", "nas"), want: `"nas" set`},
		{file: "EDGEVPNEXITNODE=a", want: `"a" file`},
		{file: "EDGEVPNEXITNODE=a", change: setting("exit-node", ""), want: `"" set`},
		{file: "EDGEVPNEXITNODE=a\nEGRESS=true", want: `"" set`},
		{file: "EDGEVPNEXITNODE=b", want: `"b" file`},
		{file: "EDGEVPNEXITNODE=a", want: `"a" file`},
		{file: "EDGEVPNEXITNODE=a", change: setting("exit-node", "nas"), want: `"nas" set`},
		{want: `"nas" set`}, // a line that is deleted takes no exit away
	} {
		if err := os.WriteFile(path, []byte(step.file), 0o600); err != nil {
			t.Fatal(err)
		}
		r, err := changed(source, kept, step.change)
		if err != nil {
			t.Fatal(err)
		}
		if kept = r.Kept; shown(r, "exit-node") != step.want {
			t.Fatalf("with %q and %v, the exit is %s, want %s", step.file, step.change, shown(r, "exit-node"), step.want)
		}
	}
}

func TestAChangeThatWouldDoNothingIsRefusedOrNoted(t *testing.T) {
	t.Setenv("EDGEVPNACCEPTROUTESFROM", "nas")
	source := NewSource(parse(t, "--log-level", "warn", "--dns", "off"), allFlags)
	for typed, want := range map[string]string{
		"log-level=debug":             "on the daemon's command line",
		"name=other":                  "cannot change while the daemon runs",
		"token-file=/etc/shadow":      "cannot change while the daemon runs",
		"exit=nas":                    "no setting",
		"accept-routes=false":         "--accept-routes-from would keep",
		"userspace-proxy-password=x":  "start the daemon with --userspace",
		"advertise-routes=10.0.0.1/8": "--advertise-routes",
		"egress=maybe":                "not valid for --egress",
		"exit-node=a\nb":              "one line",
		"dns-allow=corp.example":      `"corp.example" set no effect on this host while --dns is off`,
		"zone-serve=a.example,b.test": `"a.example,b.test" set no effect without --zone-listen`,
	} {
		name, value, _ := strings.Cut(typed, "=")
		r, err := changed(source, Kept{}, setting(name, value))
		got := fmt.Sprint(err)
		if err == nil {
			got = shown(r, name)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", typed, got, want)
		}
	}
}

func TestTheSettingsShowNoSecret(t *testing.T) {
	const secret = "0123456789abcdefghij"
	source := NewSource(parse(t, "--userspace", "--api-token", secret, "--peergate-auth", secret, "--token", secret), allFlags)
	r, err := source.Read(Kept{Values: map[string]KeptValue{"EDGEVPNUSERSPACEPROXYPASSWORD": {Value: secret}}})
	if err != nil {
		t.Fatal(err)
	}
	if all := fmt.Sprint(r.Settings(r)); strings.Contains(all, secret) || strings.Count(all, types.HiddenValue) != 3 {
		t.Errorf("the settings are %s", all)
	}
}

func TestWhatLeadsTheDaemonToTheHostsOwnPortsIsRootsAlone(t *testing.T) {
	r, err := NewSource(parse(t, "--userspace"), allFlags).Read(Kept{})
	if err != nil {
		t.Fatal(err)
	}
	var reserved []string
	for _, s := range r.Settings(r) {
		if s.RootOnly {
			reserved = append(reserved, s.Name)
		}
	}
	if want := []string{"egress-allow", "dns-forward-server", "userspace-forward", Operator}; !slices.Equal(reserved, want) {
		t.Errorf("only root may change %v, want %v", reserved, want)
	}
}

func restartTags(of reflect.Type) (tags []string) {
	for field := range of.Fields() {
		if tag, tagged := field.Tag.Lookup("restart"); tagged {
			tags = append(tags, strings.TrimPrefix(tag, "--"))
		} else if field.Type.Kind() == reflect.Struct {
			tags = append(tags, restartTags(field.Type)...)
		}
	}
	return tags
}

func TestSetTakesEverySettingThatNeedsNoRestart(t *testing.T) {
	// These only bear on a field that another flag's name tags, or on the command.
	restart := append(restartTags(reflect.TypeFor[edgevpn.Config]()), "dhcp", "keep-block")
	for _, flag := range SetFlags() {
		name := flag.Names()[0]
		if needs := slices.Contains(restart, name) || strings.HasPrefix(name, "peergate"); needs == IsChangeable(name) {
			t.Errorf("--%s needs a restart: %t; `edgevpn set` takes it: %t", name, needs, IsChangeable(name))
		}
	}
}

// Format 1. Every later release must open it.
func TestStoredSettings(t *testing.T) {
	dir := &state.Dir{Slot: state.Slot{Folder: t.TempDir()}}
	const stored = `{"version":1,"data":{"down":true,"operator":"me","values":{"EDGEVPNEXITNODE":{"value":"nas","in_file":""}}}}`
	for content, wantErr := range map[string]string{stored: "<nil>", stored[:40]: "delete it", `{"version":2}`: "newer"} {
		if err := os.WriteFile(dir.Path(KeptFile), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		kept, err := LoadKept(dir)
		want := Kept{Down: true, Operator: "me", Values: map[string]KeptValue{"EDGEVPNEXITNODE": {Value: "nas", InFile: new("")}}}
		if !strings.Contains(fmt.Sprint(err), wantErr) || err == nil && !reflect.DeepEqual(kept, want) {
			t.Errorf("%s gives %+v, %v", content, kept, err)
		}
	}
}
