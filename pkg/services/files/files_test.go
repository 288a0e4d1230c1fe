//go:build unix

package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

func TestMain(m *testing.M) { nodetest.Main(m) }

// rig is a sender, a receiver, and a directory that holds the receiver's target.
type rig struct {
	t                *testing.T
	sender, receiver services.Mesh
	target           string
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	m := meshtest.Start(t, "sender", "receiver")
	return &rig{t: t, sender: m[0].Remote(t), receiver: m[1], target: filepath.Join(t.TempDir(), "target")}
}

func (r *rig) write(path string, content []byte) string {
	r.t.Helper()
	meshtest.Must(r.t, os.WriteFile(path, content, 0o644))
	return path
}

// send offers content as the real sender does, and returns its path.
func (r *rig) send(name string, content []byte) string {
	r.t.Helper()
	path := r.write(filepath.Join(r.t.TempDir(), "source"), content)
	meshtest.Go(r.t, func(ctx context.Context) error { return Send(ctx, r.sender, name, path, zap.NewNop()) })
	meshtest.Await(r.t, r.receiver, services.File, name)
	return path
}

// sendBadly publishes the entry of content, and answers each request with what body returns for its offset.
func (r *rig) sendBadly(name string, content []byte, body func(offset int64) []byte) {
	r.t.Helper()
	meshtest.Go(r.t, func(ctx context.Context) error {
		return r.sender.Serve(ctx, services.Offer{
			Entry: services.Entry{Kind: services.File, Name: name, Size: int64(len(content)), SHA256: digest(content)},
			Handle: func(_ context.Context, c *services.Conn) {
				if request, err := services.ReadRequest[protocol.FileRequest](c); err == nil && services.WriteVerdict(c, nil) == nil {
					_, _ = c.Write(body(request.Offset))
				}
			},
		})
	})
	meshtest.Await(r.t, r.receiver, services.File, name)
}

// interrupt leaves the first half of content beside the target, and returns the path of that partial file.
func (r *rig) interrupt(content []byte) string {
	r.t.Helper()
	r.sendBadly("half", content, func(offset int64) []byte { return content[offset : len(content)/2] })
	r.fail("half", "run the command again to resume")
	parts, _ := filepath.Glob(filepath.Join(filepath.Dir(r.target), ".*"+partialSuffix))
	if len(parts) != 1 {
		r.t.Fatalf("partial files: %q", parts)
	}
	return parts[0]
}

// receive requires that the target, and nothing else in its directory, ends up with the content.
func (r *rig) receive(name string, want []byte) Result {
	r.t.Helper()
	result, err := Receive(r.t.Context(), r.receiver, Request{Name: name, Path: r.target, Wait: meshtest.Patience}, zap.NewNop())
	meshtest.Must(r.t, err)
	if result.SHA256 != digest(want) || result.Size != int64(len(want)) {
		r.t.Errorf("result %+v, want %d bytes with %s", result, len(want), digest(want))
	}
	r.wantTarget(want)
	r.wantFiles("target")
	return result
}

func (r *rig) fail(name, reason string) {
	r.t.Helper()
	if _, err := Receive(r.t.Context(), r.receiver, Request{Name: name, Path: r.target}, zap.NewNop()); err == nil || !strings.Contains(err.Error(), reason) {
		r.t.Fatalf("got %v, want an error with %q", err, reason)
	}
}

func (r *rig) wantTarget(want []byte) {
	r.t.Helper()
	if got, err := os.ReadFile(r.target); err != nil || !bytes.Equal(got, want) {
		r.t.Errorf("the target holds %d bytes with %s (%v), want %d with %s", len(got), digest(got), err, len(want), digest(want))
	}
}

func (r *rig) wantFiles(want ...string) {
	r.t.Helper()
	if got, _ := fs.Glob(os.DirFS(filepath.Dir(r.target)), "*"); !slices.Equal(got, want) {
		r.t.Errorf("the directory holds %q, want %q", got, want)
	}
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func TestFilesOfAnySizeArrive(t *testing.T) {
	r := newRig(t)
	for _, size := range []int{0, 1, chunkSize, chunks*chunkSize + 1} {
		name, content := fmt.Sprint("size-", size), meshtest.Random(size)
		r.send(name, content)
		if e := meshtest.Await(t, r.receiver, services.File, name); e.SHA256 != digest(content) || e.Size != int64(size) {
			t.Errorf("the entry is %+v", e)
		}
		r.receive(name, content)
	}
}

func TestALaterRunResumes(t *testing.T) {
	r, content := newRig(t), meshtest.Random(1<<20)
	part := r.interrupt(content)
	r.wantFiles(filepath.Base(part))
	r.send("whole", content)
	if got := r.receive("whole", content).Resumed; got != 1<<19 {
		t.Errorf("resumed from byte %d, want %d", got, 1<<19)
	}
}

func TestOneRunResumesAsOftenAsItTakes(t *testing.T) {
	r, content := newRig(t), meshtest.Random(1000)
	var sent atomic.Int64
	r.sendBadly("f", content, func(offset int64) []byte {
		piece := content[offset:min(offset+400, 1000)]
		sent.Add(int64(len(piece)))
		return piece
	})
	r.receive("f", content)
	if sent.Load() != 1000 {
		t.Errorf("%d bytes were sent for a file of 1000", sent.Load())
	}
}

func TestKeptBytesThatDoNotFitAreFetchedAgain(t *testing.T) {
	r, content := newRig(t), meshtest.Random(1000)
	r.write(r.interrupt(content), []byte("rot"))
	r.send("whole", content)
	if got := r.receive("whole", content).Resumed; got != 0 {
		t.Errorf("%d bytes count as resumed", got)
	}
}

func TestKeptBytesOfOtherContentAreRemoved(t *testing.T) {
	r := newRig(t)
	r.interrupt(meshtest.Random(1000))
	r.send("other", []byte("other"))
	r.receive("other", []byte("other"))
}

func TestAFailureLeavesTheTargetAsItWas(t *testing.T) {
	r := newRig(t)
	r.sendBadly("forged", []byte("promised"), func(int64) []byte { return []byte("tampered") })
	r.sendBadly("mute", []byte("promised"), func(int64) []byte { return nil })
	meshtest.Must(t, os.Remove(r.send("removed", []byte("promised"))))
	failAll := func() {
		r.fail("forged", "does not have the SHA-256")
		r.fail("mute", "the transfer stopped")
		r.fail("removed", "the sender can no longer read")
		r.fail("missing", `no member offers file "missing"`)
	}
	failAll()
	r.wantFiles()

	r.write(r.target, []byte("precious"))
	failAll()
	r.wantFiles("target")
	r.interrupt(meshtest.Random(1000))
	r.wantTarget([]byte("precious"))
}

func TestBytesPastTheEntrysSizeAreNotWritten(t *testing.T) {
	r := newRig(t)
	r.sendBadly("f", []byte("short"), func(int64) []byte { return []byte("short, and then some") })
	r.receive("f", []byte("short"))
}

func TestTheEntryFollowsAChangedFile(t *testing.T) {
	r := newRig(t)
	source := r.send("f", []byte("first"))
	r.receive("f", []byte("first"))
	r.write(source, []byte("the second"))
	r.receive("f", []byte("the second"))
}

func TestAReplacedFileKeepsItsModeAndItsLinks(t *testing.T) {
	r := newRig(t)
	meshtest.Must(t, os.Chmod(r.write(r.target, []byte("old")), 0o750))
	link := filepath.Join(t.TempDir(), "link")
	meshtest.Must(t, os.Symlink(r.target, link))
	r.send("f", []byte("new"))
	_, err := Receive(t.Context(), r.receiver, Request{Name: "f", Path: link}, zap.NewNop())
	meshtest.Must(t, err)
	r.wantTarget([]byte("new"))
	if info, err := os.Stat(link); err != nil || info.Mode() != 0o750 {
		t.Errorf("through the link: %v, %v", info, err)
	}
}

func TestThePartialFileIsOneProcesssOwn(t *testing.T) {
	r, content := newRig(t), []byte("content")
	r.send("f", content)
	first, err := openPartial(t.Context(), r.target, digest(content), int64(len(content)))
	meshtest.Must(t, err)
	path := first.file.Name()
	r.fail("f", "another process is receiving")
	first.close()

	bystander := r.write(filepath.Join(t.TempDir(), "bystander"), []byte("safe"))
	for _, link := range []func(old, new string) error{os.Symlink, os.Link} {
		meshtest.Must(t, link(bystander, path))
		r.fail("f", "cannot write beside")
		meshtest.Must(t, os.Remove(path))
	}
	if got, _ := os.ReadFile(bystander); string(got) != "safe" {
		t.Errorf("a linked file now holds %q", got)
	}
}

func TestPaths(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	meshtest.Must(t, syscall.Mkfifo(pipe, 0o600))
	for path, want := range map[string]string{
		dir:                 dir + "/name",
		dir + "/":           dir + "/name",
		dir + "/a 'b'\né":   dir + "/a 'b'\né",
		dir + "/absent/":    `error: cannot write into "` + dir + `/absent": no such file`,
		dir + "/absent\n/x": `error: cannot write into "` + dir + `/absent\n": no such file`,
		pipe:                `error: "` + pipe + `" is not a regular file`,
	} {
		got, err := Target("name", path)
		if err != nil && !strings.HasPrefix("error: "+err.Error(), want) || err == nil && got != want {
			t.Errorf("Target(%q) = %q, %v; want %q", path, got, err, want)
		}
	}
	if got, err := Target("../name", dir); err == nil {
		t.Errorf("a name with a path in it leads to %q", got)
	}
	for path, reason := range map[string]string{dir: "not a regular file", pipe: "not a regular file", dir + "/absent": "no such file"} {
		if err := CheckSource(path); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("CheckSource(%q) = %v, want %q", path, err, reason)
		}
	}
}
