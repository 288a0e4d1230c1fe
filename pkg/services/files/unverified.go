package files

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/mudler/edgevpn/pkg/services"
)

// noDigest names the partial file of content that has no digest.
const noDigest = "0000000000000000"

// fetchUnverified receives from a sender on another wire, which publishes no size or digest and cannot resume. The file
// is whole if the sender ends the stream in order.
func (r *receiver) fetchUnverified(ctx context.Context) (err error) {
	r.part.close()
	if r.part, err = openPartial(ctx, r.target, noDigest, 0); err != nil {
		return err
	}
	if err := r.fillUnverified(ctx); err != nil {
		_ = r.part.restart() // if this fails too, the next attempt says why
		return err
	}
	r.part.size, r.part.digest = r.part.have, hex.EncodeToString(r.part.hash.Sum(nil))
	r.log.Warn("the sender runs an older release, which publishes no digest: compare the file's SHA-256 yourself")
	return r.part.commit()
}

func (r *receiver) fillUnverified(ctx context.Context) error {
	c, err := r.mesh.Dial(ctx, services.File, r.Name, "")
	if err != nil {
		return interruption{err}
	}
	defer c.Close()
	defer context.AfterFunc(ctx, c.Abort)()
	if _, err := r.ask(c, false); err != nil {
		return interruption{err}
	}
	for chunk := make([]byte, chunkSize); ; {
		n, readErr := watchedReader{c}.Read(chunk)
		if free, ok := freeSpace(r.part.file); ok && free < flushEvery {
			return fmt.Errorf("the disk of %q is nearly full after %d bytes: make room, or name another path", r.target, r.part.have)
		}
		if _, err := io.MultiWriter(r.part.file, r.part.hash).Write(chunk[:n]); err != nil {
			return pathError("write", r.target, err)
		}
		r.part.have += int64(n)
		if readErr == io.EOF { //nolint:errorlint // as in Conn.Read
			return nil
		} else if readErr != nil {
			return interruption{fmt.Errorf("the transfer stopped: %w", readErr)}
		}
	}
}
