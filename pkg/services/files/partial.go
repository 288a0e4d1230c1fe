package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/mudler/edgevpn/pkg/services"
)

var errLocked = errors.New("the file is in use")

const (
	// A transfer holds chunks buffers of chunkSize bytes, whatever the size of the file.
	chunkSize = 256 << 10
	chunks    = 16
	// flushEvery is how many bytes gather before the disk is told to start on them, so that the final sync is short.
	flushEvery = 16 << 20

	partialSuffix = ".part"
)

// Target returns the file that receiving name into path would create or replace, or why it cannot.
func Target(name, path string) (string, error) {
	if err := services.CheckName(name); err != nil {
		return "", err
	}
	if info, err := os.Stat(path); (err == nil && info.IsDir()) || strings.HasSuffix(path, "/") {
		path = filepath.Join(path, name)
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(path)); err != nil {
			return "", pathError("write into", filepath.Dir(path), err)
		}
		return path, nil
	case err != nil:
		return "", pathError("write", path, err)
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%q is not a regular file, and would be replaced: name another path", path)
	}
	return filepath.EvalSymlinks(path) // replace the file that a link leads to, not the link
}

// partial is the hidden file beside a target in which one version of its content gathers.
type partial struct {
	target string
	digest string
	size   int64

	file     *os.File // locked, and positioned at have
	have     int64
	hash     hash.Hash // of the first have bytes
	resumed  int64     // how many of them were there when the file was opened
	restarts int
}

// partialPrefix starts the names of all the partial files of target, however long its own name is.
func partialPrefix(target string) string {
	sum := sha256.Sum256([]byte(filepath.Base(target)))
	return fmt.Sprintf(".edgevpn-%x-", sum[:6])
}

// openPartial takes up what earlier runs left of this content, and removes what they left of any other.
func openPartial(ctx context.Context, target, digest string, size int64) (*partial, error) {
	perm := fs.FileMode(0o666) // less the umask
	if _, err := os.Stat(target); err == nil {
		perm = 0o600 // the target may be private; commit copies its mode
	}
	path := filepath.Join(filepath.Dir(target), partialPrefix(target)+digest[:16]+partialSuffix)
	file, err := openLocked(path, os.O_CREATE, perm)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("another process is receiving into %q: wait for it, or name another path", target)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write beside %q: %w", target, err)
	}
	p := &partial{target: target, digest: digest, size: size, file: file, hash: sha256.New()}
	p.removeSiblings()
	if err := p.resume(ctx); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *partial) removeSiblings() {
	dir, prefix := filepath.Dir(p.target), partialPrefix(p.target)
	entries, _ := os.ReadDir(dir) // a directory may be writable and not readable
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), prefix) || !strings.HasSuffix(e.Name(), partialSuffix) {
			continue
		}
		if f, err := openLocked(filepath.Join(dir, e.Name()), 0, 0); err == nil { // not those in use, like our own
			_ = os.Remove(f.Name())
			_ = f.Close()
		}
	}
}

func (p *partial) resume(ctx context.Context) error {
	stop := context.AfterFunc(ctx, func() { _ = p.file.Close() })
	have, err := io.CopyBuffer(p.hash, io.LimitReader(p.file, p.size), make([]byte, chunkSize))
	stop()
	p.have, p.resumed = have, have
	if err == nil {
		err = p.file.Truncate(have)
	}
	if err != nil {
		return pathError("resume", p.target, err)
	}
	if free, ok := freeSpace(p.file); ok && free < p.size-have {
		return fmt.Errorf("%q needs %d more bytes and its disk has %d free: make room, or name another path", p.target, p.size-have, free)
	}
	return nil
}

// fill appends the missing bytes from r. They are hashed on a second goroutine while the next ones are read.
func (p *partial) fill(r io.Reader, progress func(have, total int64)) error {
	free, written := make(chan []byte, chunks), make(chan []byte, chunks)
	for range chunks {
		free <- make([]byte, min(chunkSize, p.size-p.have))
	}
	var hasher sync.WaitGroup
	defer hasher.Wait()
	defer close(written)
	hasher.Go(func() {
		for chunk := range written {
			p.hash.Write(chunk)
			free <- chunk[:cap(chunk)]
		}
	})

	progress(p.have, p.size)
	for flushed := p.have; p.have < p.size; {
		// The kernel takes whole, aligned chunks far more cheaply than what each read happens to bring.
		chunk := (<-free)[:min(chunkSize-p.have%chunkSize, p.size-p.have)]
		n, readErr := io.ReadFull(r, chunk)
		n, err := p.file.Write(chunk[:n])
		written <- chunk[:n]
		p.have += int64(n)
		progress(p.have, p.size)
		if err != nil {
			return pathError("write", p.target, err)
		}
		if readErr != nil && p.have < p.size {
			return interruption{fmt.Errorf("the transfer stopped: %w", readErr)}
		}
		if p.have-flushed >= flushEvery {
			startFlush(p.file)
			flushed = p.have
		}
	}
	return nil
}

func (p *partial) matches() bool { return hex.EncodeToString(p.hash.Sum(nil)) == p.digest }

// restart throws the content away.
func (p *partial) restart() error {
	p.have, p.resumed = 0, 0
	p.restarts++
	p.hash.Reset()
	if _, err := p.file.Seek(0, io.SeekStart); err != nil {
		return pathError("write", p.target, err)
	}
	if err := p.file.Truncate(0); err != nil {
		return pathError("write", p.target, err)
	}
	return nil
}

// commit puts the complete file in the target's place, so that even after a power cut the target is one or the other.
func (p *partial) commit() error {
	if old, err := os.Stat(p.target); err == nil {
		copyOwner(p.file, old)
		_ = p.file.Chmod(old.Mode().Perm()) // some file systems have no modes; it then stays private
	}
	if err := p.file.Sync(); err != nil {
		return pathError("write", p.target, err)
	}
	if err := os.Rename(p.file.Name(), p.target); err != nil {
		return pathError("replace", p.target, err)
	}
	if dir, err := os.Open(filepath.Dir(p.target)); err == nil {
		_ = dir.Sync() // the rename has happened, and failing now would deny it
		_ = dir.Close()
	}
	file := p.file
	p.file = nil
	return file.Close()
}

// close lets go of the partial file, and removes it if it holds nothing. p may be nil.
func (p *partial) close() {
	if p == nil || p.file == nil {
		return
	}
	if info, err := os.Stat(p.file.Name()); err == nil && info.Size() == 0 {
		_ = os.Remove(p.file.Name())
	}
	_ = p.file.Close()
	p.file = nil
}
