// Package files moves a file from one member to others, whole and verified or not at all.
//
// The signed entry holds the file's size and SHA-256. A receiver collects the bytes in a hidden file beside its
// target, resumes from there after any interruption, and renames it once the digest matches.
package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// version is the content that a path had when it was last read through.
type version struct {
	info   fs.FileInfo
	digest string
}

func (v *version) entry(name string) services.Entry {
	return services.Entry{Kind: services.File, Name: name, Size: v.info.Size(), SHA256: v.digest}
}

// describes reports whether info is that of the same, unchanged file.
func (v *version) describes(info fs.FileInfo) bool {
	return os.SameFile(v.info, info) && v.info.Size() == info.Size() && v.info.ModTime().Equal(info.ModTime())
}

type sender struct {
	name, path string
	log        *zap.Logger
	current    atomic.Pointer[version]
	stale      chan struct{} // asks for the file to be read through again
}

// Send offers the file at path under name until ctx ends. If the file changes, the first receiver to ask makes the
// entry follow.
func Send(ctx context.Context, mesh services.Mesh, name, path string, log *zap.Logger) error {
	s := &sender{name: name, path: path, log: log.With(zap.String("file", name)), stale: make(chan struct{}, 1)}
	v, err := readVersion(ctx, path)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	s.current.Store(v)

	updates := make(chan services.Entry)
	defer wake.Go(ctx, func(ctx context.Context) { s.follow(ctx, updates) })()
	return mesh.Serve(ctx, services.Offer{
		Entry: v.entry(name), Updates: updates, Handle: s.handle,
		Notify: services.LogOfferStatus(s.log.With(zap.Int64("bytes", v.info.Size()), zap.String("sha256", v.digest))),
	})
}

// follow publishes a new version whenever a request has found the file changed.
func (s *sender) follow(ctx context.Context, updates chan<- services.Entry) {
	for wake.Wait(ctx, s.stale) {
		if info, err := os.Stat(s.path); err == nil && s.current.Load().describes(info) {
			continue // asked for while the last reading was under way
		}
		v, err := readVersion(ctx, s.path)
		if err != nil {
			s.log.Warn("cannot read the changed file", zap.Error(err))
			continue
		}
		s.current.Store(v)
		s.log.Info("the file has changed", zap.Int64("bytes", v.info.Size()), zap.String("sha256", v.digest))
		select {
		case <-ctx.Done():
		case updates <- v.entry(s.name):
		}
	}
}

func (s *sender) handle(ctx context.Context, c *services.Conn) {
	request, err := services.ReadRequest[protocol.FileRequest](c)
	if err != nil {
		return
	}
	f, size, refusal := s.open(request)
	if refusal != nil {
		_ = services.WriteVerdict(c, refusal)
		return
	}
	defer f.Close()
	err = services.WriteVerdict(c, nil)
	if err == nil {
		err = deliver(ctx, c, request.Lane, io.LimitReader(f, size-request.Offset))
	}
	log := s.log.With(zap.String("receiver_name", c.PeerName), zap.Stringer("receiver", c.Peer), zap.Int64("from_byte", request.Offset))
	if err != nil {
		c.Abort()
		log.Info("a transfer was interrupted", zap.Error(err))
		return
	}
	log.Info("sent the file")
}

// open returns the file, at the offset asked for, and its size.
func (s *sender) open(request protocol.FileRequest) (*os.File, int64, error) {
	f, info, err := openRegular(s.path)
	if err != nil {
		s.log.Warn("cannot open the file", zap.Error(err))
		return nil, 0, services.Refuse(protocol.RefusedTarget, "the sender can no longer read file %q: see its log", s.name)
	}
	v := s.current.Load()
	switch {
	case !v.describes(info) || request.SHA256 != v.digest:
		wake.Up(s.stale)
		err = services.Refuse(protocol.RefusedChanged, "file %q is changing at the sender: try again when it is at rest", s.name)
	case request.Offset < 0 || request.Offset > info.Size():
		err = services.Refuse(protocol.RefusedInvalid, "file %q has no byte %d", s.name, request.Offset)
	default:
		_, err = f.Seek(request.Offset, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

// CheckSource returns the error that Send would, if path is no file that it can offer.
func CheckSource(path string) error {
	f, _, err := openRegular(path)
	if err != nil {
		return err
	}
	return f.Close()
}

// openRegular looks before it opens, because opening a pipe would block.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, pathError("read", path, err)
	}
	if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%q is not a regular file: put its content in one, with tar for a directory", path)
	}
	f, err := os.Open(path) //nolint:gosec // the user's own choice
	if err != nil {
		return nil, nil, pathError("read", path, err)
	}
	if info, err = f.Stat(); err != nil {
		_ = f.Close()
		return nil, nil, pathError("read", path, err)
	}
	return f, info, nil
}

func readVersion(ctx context.Context, path string) (*version, error) {
	f, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	// A file that changes meanwhile no longer matches info, so the first request has it read again. One byte more
	// than its size shows up files, like those in /proc, whose size says nothing.
	hash := sha256.New()
	n, err := io.CopyBuffer(hash, io.LimitReader(f, info.Size()+1), make([]byte, chunkSize))
	if err != nil {
		return nil, pathError("read", path, err)
	}
	v := &version{info: info, digest: hex.EncodeToString(hash.Sum(nil))}
	if now, err := f.Stat(); n != info.Size() && err == nil && v.describes(now) {
		return nil, fmt.Errorf("%q does not hold the %d bytes that it claims: copy it to an ordinary file first", path, info.Size())
	}
	return v, nil
}

// pathError rewords err about the path that the user named, quoted so that it stays on one line.
func pathError(verb, path string, err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		err = cause
	}
	return fmt.Errorf("cannot %s %q: %w", verb, path, err)
}
