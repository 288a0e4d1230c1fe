package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func allFlags() []cli.Flag { return WithLegacyFlags(append(VPNFlags(), EnvFileFlags()...)) }

// parse returns the VPN's command line, with a token in the environment.
func parse(t *testing.T, args ...string) (parsed *cli.Context) {
	t.Helper()
	if os.Getenv("EDGEVPNTOKEN") == "" {
		t.Setenv("EDGEVPNTOKEN", token.Generate(token.DefaultInterval).Base64())
	}
	app := &cli.App{Flags: allFlags(), Action: func(c *cli.Context) error {
		parsed = c
		return nil
	}}
	if err := app.Run(append([]string{"edgevpn"}, args...)); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func readArgs(t *testing.T, args ...string) (edgevpn.Config, error) {
	return ReadVPN(parse(t, args...))
}

func TestNoFlagsGiveTheZeroConfig(t *testing.T) {
	got, err := readArgs(t)
	// The command owns its process, so it also takes over libp2p's loggers.
	want := edgevpn.Config{Token: got.Token, Log: edgevpn.Log{Output: os.Stderr, Libp2p: got.Log.Libp2p}}
	if got, want = got.WithDefaults(), want.WithDefaults(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the command has\n%+v, %v\nand the library\n%+v", got, err, want)
	}
}

func TestAFlagComesBeforeTheFileAndThatBeforeTheEnvironment(t *testing.T) {
	t.Setenv("EDGEVPNNAME", "variable")
	t.Setenv("EDGEVPNPORT", "1")
	t.Setenv("EDGEVPNMTU", "1200")
	t.Setenv("EDGEVPNEXITNODE", "office") // as systemd copies it from the file
	path := filepath.Join(t.TempDir(), "settings")
	source := NewSource(parse(t, "--env-file", path, "--name", "flag", "--relay-service=false"), allFlags)
	environment := os.Environ()
	for _, step := range []struct{ file, want string }{
		{"EDGEVPNNAME=file\nEDGEVPNPORT=2\nEDGEVPNEXITNODE=office\nEDGEVPNRELAY=true\nEDGEVPNMDNS=\nEDGEVPNDNSALLOW=a.example, b.example\nhttps_proxy=p",
			`flag 2 1200 "office" true true [a.example b.example] map[https_proxy:p]`},
		{"EDGEVPNPORT=3\nEDGEVPNMTU=1300", `flag 3 1300 "" true false [] map[]`},
		{"EDGEVPNMTU=big", `EDGEVPNMTU="big" is not valid`},
		{"EDGEVPNALLOWPEERS=", `--allow-peers "" is not valid`},
	} {
		if err := os.WriteFile(path, []byte(step.file), 0o600); err != nil {
			t.Fatal(err)
		}
		var s edgevpn.Config
		r, err := source.Read(Kept{})
		if err == nil {
			s, err = ReadVPN(r.Context)
		}
		got := fmt.Sprintf("%s %d %d %q %t %t %v %v", s.Name, s.Network.Port, s.Tunnel.MTU, s.Routes.Exit, s.Network.NoRelay, s.Network.NoMDNS, s.DNS.Allow, r.Others)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, step.want) {
			t.Errorf("%q gives %s, want %s", step.file, got, step.want)
		}
	}
	if !reflect.DeepEqual(os.Environ(), environment) {
		t.Error("reading the file changed the environment")
	}
}
