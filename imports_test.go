package edgevpn_test

import (
	"bytes"
	"encoding/json"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/mudler/edgevpn"

// layers orders the product from top to bottom. A package imports its own layer
// and those below. An entry stands for a package and for all beneath it that no
// longer entry names; "." is the root package alone.
var layers = [][]string{
	{"cmd", "examples"},
	{"internal/cli"},
	{"pkg/config", "internal/selftest"},
	{"."},
	{"pkg/api"},
	{"pkg/services", "pkg/vpn"},
	{"pkg/node", "pkg/trust", "pkg/discovery", "internal/compat035"},
	{"pkg/blockchain"},
	{"api/client", "pkg/config/token"},
	{"internal/platform"},
	{"pkg/protocol"},
	{"api/types", "pkg/types", "pkg/health", "pkg/logger", "pkg/utils"},
	{"deploy", "internal/iprange", "internal/limit", "internal/order", "internal/poller", "internal/secret", "internal/text", "internal/unixsock", "internal/wake"},
}

// forTests may import anything, and the product imports none of them.
var forTests = []string{
	"test", "internal/daemontest", "internal/lab", "internal/sim", "internal/standin", "internal/vectors",
	"pkg/node/nodetest", "pkg/services/internal/meshtest", "pkg/vpn/packet/packettest",
}

// confined lists imports, each with the only packages or files of the product that may have it.
var confined = map[string][]string{
	"github.com/urfave/cli": {"internal/cli", "pkg/config"},
	"internal/compat035":    {".", "internal/compat035", "pkg/node/library.go"},

	"github.com/vishvananda/netlink": {"internal/platform"},
	"github.com/mdlayher/netlink":    {"internal/platform"},
	"github.com/google/nftables":     {"internal/platform"},
	"github.com/godbus/dbus":         {"internal/platform"},
	"github.com/coreos/go-systemd":   {"internal/platform"},

	"golang.zx2c4.com/wireguard/windows": {"internal/platform"},
}

func within(path, parent string) bool { return path == parent || strings.HasPrefix(path, parent+"/") }

func withinAny(path string, parents []string) bool {
	return slices.ContainsFunc(parents, func(parent string) bool { return within(path, parent) })
}

// local returns a path of this module without the module's name, and any other unchanged.
func local(path string) (_ string, ours bool) {
	if path == module {
		return ".", true
	}
	return strings.CutPrefix(path, module+"/")
}

// layerOf returns a package's index in layers, or -1.
func layerOf(path string) int {
	layer, longest := -1, 0
	for i, entries := range layers {
		for _, entry := range entries {
			if within(path, entry) && len(entry) > longest {
				layer, longest = i, len(entry)
			}
		}
	}
	return layer
}

type listedPackage struct {
	ImportPath, Dir               string
	GoFiles, IgnoredGoFiles, Deps []string
}

func listProduct(t *testing.T) (product []listedPackage) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-pgo=off", "-buildvcs=false", "-json=ImportPath,Dir,GoFiles,IgnoredGoFiles,Deps", "./...").Output()
	check(t, err)
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		check(t, decoder.Decode(&p))
		if p.ImportPath, _ = local(p.ImportPath); !withinAny(p.ImportPath, forTests) {
			product = append(product, p)
		}
	}
	return product
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	for _, p := range listProduct(t) {
		if layerOf(p.ImportPath) < 0 {
			t.Errorf("%s is in no layer: add it to one", p.ImportPath)
		}
		libp2p := slices.IndexFunc(p.Deps, func(dep string) bool { return within(dep, "github.com/libp2p") })
		if within(p.ImportPath, "api") && libp2p >= 0 {
			t.Errorf("%s depends on %s, and so would every program that only talks to a daemon", p.ImportPath, p.Deps[libp2p])
		}
		// Files for other systems count too.
		for _, name := range slices.Concat(p.GoFiles, p.IgnoredGoFiles) {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ImportsOnly)
			check(t, err)
			for _, spec := range file.Imports {
				checkImport(t, p.ImportPath, name, strings.Trim(spec.Path.Value, `"`))
			}
		}
	}
}

// Routers have little room, and one import of go-log's first version or of libp2p's top package brings these back.
func TestTheBinaryLeavesOutWhatItDoesNotUse(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-buildvcs=false", "-deps", "./cmd/edgevpn").Output()
	check(t, err)
	for dep := range strings.FieldsSeq(string(out)) {
		if withinAny(dep, []string{"github.com/gogo/protobuf", "github.com/opentracing", "github.com/pion", "go.uber.org/fx"}) {
			t.Errorf("edgevpn links %s: `go mod why %[1]s` shows through what", dep)
		}
	}
}

func checkImport(t *testing.T, importer, name, path string) {
	file := importer + "/" + name
	imported, ours := local(path)
	if ours && (withinAny(imported, forTests) || layerOf(imported) < layerOf(importer)) {
		t.Errorf("%s imports %s, which is not below it", file, imported)
	}
	for restricted, allowed := range confined {
		if within(imported, restricted) && !withinAny(importer, allowed) && !slices.Contains(allowed, file) {
			t.Errorf("%s imports %s, which is only for %v", file, imported, allowed)
		}
	}
}
