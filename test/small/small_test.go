//go:build small

// Package small runs builds for other processors under qemu's user mode, beside a node of this machine's own.
package small

import (
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	arches = flag.String("arches", "", "the architectures, with spaces between them")
	builds = flag.String("builds", "", "the absolute directory that holds ARCH/edgevpn for each")
)

const (
	// patience allows for the emulator, which first has to translate all the code that a node runs.
	patience = 4 * lab.Patience
	// notes are enough for the store to have branches.
	notes = 40
)

func TestMain(m *testing.M) { lab.Main(m) }

func eachArch(t *testing.T, test func(t *testing.T, arch string)) {
	if *arches == "" {
		t.Fatal("run this with make test-small")
	}
	for arch := range strings.FieldsSeq(*arches) {
		t.Run(arch, func(t *testing.T) {
			t.Parallel()
			test(t, arch)
		})
	}
}

// startAs starts the daemon as that architecture's build.
func startAs(d *lab.Daemon, arch string) {
	emulators := map[string]string{"arm64": "aarch64", "armv7": "arm", "mips": "mips", "mipsle": "mipsel"}
	d.Binary, d.Wrapper = filepath.Join(*builds, arch, "edgevpn"), []string{"qemu-" + emulators[arch]}
	if arch == "mips" {
		// qemu leaves virtio's headers and UDP's segment sizes in the byte order of this machine's kernel.
		d.Args = append(d.Args, "--offload=false")
	}
	d.Launch().WaitFor("an answer", patience, func(lab.Status) bool { return true })
}

func note(bucket string, i int) (path, value string) {
	return fmt.Sprintf("/api/ledger/%s/%d", bucket, i), fmt.Sprintf("%s-%d-%s", bucket, i, strings.Repeat("x", 10*i))
}

func write(t *testing.T, d *lab.Daemon, bucket string) {
	t.Helper()
	for i := range notes {
		path, value := note(bucket, i)
		if _, err := d.Request(http.MethodPut, path, `"`+value+`"`); err != nil {
			t.Fatal(err)
		}
	}
}

func requireNotes(t *testing.T, d *lab.Daemon, buckets ...string) {
	t.Helper()
	if damage := d.Status().Warning("store-damaged"); damage != "" {
		t.Fatal(damage)
	}
	for _, bucket := range buckets {
		for i := range notes {
			path, value := note(bucket, i)
			if got, err := d.Request(http.MethodGet, path, ""); err != nil || !strings.Contains(got, value) {
				t.Fatalf("%s on %s is %q, %v", path, d.Host.Name, got, err)
			}
		}
	}
}

func TestTunnel(t *testing.T) {
	eachArch(t, func(t *testing.T, arch string) {
		l := lab.New(t)
		native := l.Host("native", l.Internet()).Start()
		small := l.Host(arch, l.Internet()).Daemon(native.Bootstrap())
		startAs(small, arch)
		l.WaitSettled(patience, native, small)
		native.Host.WaitPing(small.IPv4(), patience)
		native.Host.WaitPing(small.IPv6(), patience)
		native.WaitPath(small, "direct", patience)
		native.Host.Copy(small.Host, small.IPv4(), 1<<20)
		small.Host.Copy(native.Host, native.IPv6(), 1<<20)

		write(t, native, "native")
		write(t, small, "small")
		l.WaitSettled(patience, native, small)
		requireNotes(t, native, "native", "small")
		requireNotes(t, small, "native", "small")
		t.Logf("warnings: %v", small.Status().Warnings)
		small.Stop()
	})
}

// No peer could refill the ledger, so the node has only what it reads from the disk.
func TestAStateDirectoryMovesThereAndBack(t *testing.T) {
	eachArch(t, func(t *testing.T, arch string) {
		l := lab.New(t)
		d := l.Host("alone", l.Internet()).Start("--userspace")
		id := d.ID()
		write(t, d, "native")
		d.Stop()

		startAs(d, arch)
		requireNotes(t, d, "native")
		write(t, d, "small")
		d.Kill()
		startAs(d, arch)
		requireNotes(t, d, "native", "small")
		d.Stop()

		d.Binary, d.Wrapper = l.Binary(), nil
		requireNotes(t, d.Start(), "native", "small")
		if d.ID() != id {
			t.Errorf("it was %s, and is %s", id, d.ID())
		}
	})
}
