// Package embed_test builds programs written for EdgeVPN 0.35's library, in a
// module of their own that points at this one with a replace line, and runs them on loopback.
package embed_test

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn"
	_ "github.com/mudler/edgevpn/api/client" // so that a change to what the programs import runs the tests again
	_ "github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

// run builds a program and runs it to its end. The main module's requirements and
// checksums stand in for `go mod tidy`, so there is no second list of them to keep up.
func run(t *testing.T, program string, args ...string) {
	t.Helper()
	check(t, fs.WalkDir(os.DirFS("."), "programs", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			read(t, path) // go test forgets a cached result when a file that it read has changed
		}
		return err
	}))
	dir := t.TempDir()
	_, ours, _ := strings.Cut(read(t, "../../go.mod"), "\n")
	modFile, binary := filepath.Join(dir, "go.mod"), filepath.Join(dir, program)
	check(t, os.WriteFile(modFile, []byte(read(t, "programs/go.mod")+ours), 0o600))
	check(t, os.WriteFile(filepath.Join(dir, "go.sum"), []byte(read(t, "../../go.sum")), 0o600))

	build := exec.CommandContext(t.Context(), "go", "build", "-C", "programs", "-modfile", modFile, "-o", binary, "./"+program)
	build.Env = append(os.Environ(), "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", program, err, out)
	}
	if out, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "done\n") {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func TestAProgramEmbedsTwoNodes(t *testing.T) {
	t.Parallel()
	run(t, "cluster")
}

func TestAProgramDrivesTwoDaemons(t *testing.T) {
	t.Parallel()
	network := token.Generate(token.DefaultInterval)
	start := func(c edgevpn.Config) *edgevpn.Daemon {
		c.Token, c.StateDir, c.Logger, c.DNS.Off = network, t.TempDir(), zap.NewNop(), true
		c.Network.Listen = []ma.Multiaddr{ma.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")}
		c.Network.NoDHT, c.Network.NoMDNS, c.Network.NoPortMapping = true, true, true
		d, err := edgevpn.Start(t.Context(), c)
		check(t, err)
		t.Cleanup(func() { check(t, d.Close()) })
		return d
	}
	first := start(edgevpn.Config{Name: "first", Mode: edgevpn.Userspace, Address: edgevpn.Address{Fixed: netip.MustParsePrefix("10.1.0.1/24")}})
	second := start(edgevpn.Config{
		Name: "second", Mode: edgevpn.Relay,
		Network: edgevpn.Network{Bootstrap: []ma.Multiaddr{ma.StringCast(first.Status().Self.Listen[0])}},
	})

	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	for _, entry := range []services.Entry{{Kind: services.Service, Name: "web"}, {Kind: services.File, Name: "notes"}} {
		serving.Go(func() {
			offer := services.Offer{Entry: entry, Notify: services.LogOfferStatus(zap.NewNop()), Handle: func(context.Context, *services.Conn) {}}
			if err := first.Mesh().Serve(t.Context(), offer); t.Context().Err() == nil {
				t.Errorf("offer %s: %v", entry.Name, err)
			}
		})
	}
	id := first.Node().ID().String()
	nodetest.Ledger(first.Node()).Add(protocol.UsersBucket, map[string]any{id: protocol.User{PeerID: id, Timestamp: "today"}})
	run(t, "driver", "unix://"+first.ControlSocket(), "unix://"+second.ControlSocket(), id)
}

func TestTheClientImportsNoLibp2p(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "github.com/mudler/edgevpn/api/client").Output()
	check(t, err)
	if deps := string(out); strings.Contains(deps, "libp2p") || !strings.Contains(deps, "edgevpn/api/types") {
		t.Errorf("api/client imports:\n%s", deps)
	}
}
