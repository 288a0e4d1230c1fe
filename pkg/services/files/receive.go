package files

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/internal/lane"
)

const (
	// DefaultWait is the Wait that the command uses.
	DefaultWait = 15 * time.Second
	// joinWait is added to Wait while the node has met no member: a search of the public DHT can take that long.
	joinWait = 30 * time.Second

	// stallTimeout is how long a transfer may deliver nothing before it is started again.
	stallTimeout = 10 * time.Second
	retryPause   = 250 * time.Millisecond
	// rereadRate, in bytes per second, is the slowest disk that a sender is given time to read a changed file from.
	rereadRate = 50 << 20
)

// Request says which file to fetch, and how.
type Request struct {
	Name string
	Path string // the file to create or replace, or a directory to put Name in
	// Wait is how long to go on trying while the file is not offered or its sender does not answer.
	Wait time.Duration
	// Progress, if not nil, is called as bytes arrive. Its first call tells how many were there already.
	Progress func(have, total int64)
}

// Result describes a file that has arrived.
type Result struct {
	Path    string
	Size    int64
	SHA256  string
	Resumed int64 // bytes that an earlier run had fetched
}

// interruption wraps a failure on the network, which another attempt may get past.
type interruption struct{ error }

func (i interruption) Unwrap() error { return i.error }

type receiver struct {
	Request
	mesh   services.Mesh
	log    *zap.Logger
	target string
	part   *partial // nil until an entry is found
	noLane bool     // a lane has been tried, and delivered nothing
}

// Receive fetches a file. Whatever goes wrong, the target is either untouched or complete and verified, and the bytes
// that did arrive are kept for the next call.
func Receive(ctx context.Context, mesh services.Mesh, request Request, log *zap.Logger) (Result, error) {
	target, err := Target(request.Name, request.Path)
	if err != nil {
		return Result{}, err
	}
	r := &receiver{Request: request, mesh: mesh, target: target, log: log.With(zap.String("file", request.Name))}
	defer func() { r.part.close() }()
	if err := r.persist(ctx); err != nil {
		if r.part != nil && r.part.have > 0 {
			err = fmt.Errorf("%w (%d of %d bytes are kept: run the command again to resume)", err, r.part.have, r.part.size)
		}
		return Result{}, err
	}
	return Result{Path: target, Size: r.part.size, SHA256: r.part.digest, Resumed: r.part.resumed}, nil
}

// persist makes attempts until one succeeds or fails for good, or Wait has passed without progress.
func (r *receiver) persist(ctx context.Context) error {
	var failingSince time.Time
	for {
		progressed, err := r.attempt(ctx)
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return errors.New("interrupted before the file had arrived")
		}
		if _, passing := errors.AsType[interruption](err); !passing {
			return err
		}
		first := progressed || failingSince.IsZero()
		if first {
			failingSince = time.Now()
		}
		wait := r.patience(err)
		if time.Since(failingSince) >= wait {
			return err
		}
		if first {
			r.log.Info("waiting for the sender", zap.Duration("up_to", wait), zap.Error(err))
		}
		wake.Sleep(ctx, retryPause)
	}
}

// patience returns how long to go on trying in the face of err.
func (r *receiver) patience(err error) time.Duration {
	switch code := services.CodeOf(err); {
	case code == protocol.RefusedAlone && r.Wait > 0:
		return r.Wait + joinWait
	case code == protocol.RefusedChanged && r.part != nil:
		return max(r.Wait, DefaultWait) + time.Duration(r.part.size/rereadRate)*time.Second
	}
	return r.Wait
}

// attempt fetches what is missing of the entry as it now stands, and puts the file in place.
func (r *receiver) attempt(ctx context.Context) (progressed bool, err error) {
	e, err := r.mesh.Lookup(ctx, services.File, r.Name)
	if err != nil {
		return false, interruption{err}
	}
	if e.SHA256 == "" {
		return false, r.fetchUnverified(ctx)
	}
	if r.part == nil || r.part.digest != e.SHA256 || r.part.size != e.Size {
		r.part.close()
		if r.part, err = openPartial(ctx, r.target, e.SHA256, e.Size); err != nil {
			return false, err
		}
	}
	before := r.part.have
	if err := r.fetch(ctx); err != nil {
		return r.part.have > before, err
	}
	if r.part.matches() {
		return true, r.part.commit()
	}
	blameless := r.part.resumed > 0 || before > 0
	if err := r.part.restart(); err != nil {
		return false, err
	}
	if blameless && r.part.restarts == 1 {
		r.log.Warn("the bytes kept from earlier do not fit: starting again")
		return r.attempt(ctx)
	}
	return false, fmt.Errorf("file %q does not have the SHA-256 that its sender published: restart file-send", r.Name)
}

// fetch fills r.part. It asks the sender even if nothing is missing, since the entry may be behind the file.
func (r *receiver) fetch(ctx context.Context) error {
	c, err := r.mesh.Dial(ctx, services.File, r.Name, "")
	if services.CodeOf(err) == protocol.RefusedForbidden {
		return err
	} else if err != nil {
		return interruption{err}
	}
	defer c.Close()
	defer context.AfterFunc(ctx, c.Abort)()

	wantLane := !r.noLane && c.There.IsValid() && r.part.size-r.part.have >= lane.Worthwhile
	offer, err := r.ask(c, wantLane)
	if code := services.CodeOf(err); code == protocol.RefusedTarget || code == protocol.RefusedInvalid {
		return err
	} else if err != nil {
		return interruption{err}
	}
	if offer.Port == 0 {
		return r.fill(c)
	}

	before := r.part.have
	err = r.fillByLane(ctx, c, offer)
	if _, passing := errors.AsType[interruption](err); passing && r.part.have == before && ctx.Err() == nil {
		r.log.Info("TCP through the tunnel does not reach the sender: taking the slower stream", zap.Error(err))
		r.noLane = true
		return r.fetch(ctx)
	}
	return err
}

func (r *receiver) ask(c *services.Conn, wantLane bool) (protocol.Lane, error) {
	if err := protocol.WriteFrame(c, protocol.FileRequest{SHA256: r.part.digest, Offset: r.part.have, Lane: wantLane}); err != nil {
		return protocol.Lane{}, err
	}
	if err := services.ReadVerdict(watchedReader{c}); err != nil || !wantLane {
		return protocol.Lane{}, err
	}
	return protocol.ReadFrame[protocol.Lane](watchedReader{c}, protocol.MaxStreamFrame)
}

func (r *receiver) fillByLane(ctx context.Context, c *services.Conn, offer protocol.Lane) error {
	_ = c.SetReadDeadline(time.Time{}) // a stream's deadlines cannot fail
	ctx, release := whileOpen(ctx, c)
	defer release()
	lane, err := dialLane(ctx, c, offer)
	if err != nil {
		return interruption{err}
	}
	defer lane.Close()
	defer context.AfterFunc(ctx, func() { _ = lane.Close() })()
	r.log.Debug("receiving through the tunnel")
	return r.fill(lane)
}

func (r *receiver) fill(from net.Conn) error {
	progress := r.Progress
	if progress == nil {
		progress = func(int64, int64) {}
	}
	return r.part.fill(watchedReader{from}, progress)
}

// watchedReader fails a read that delivers nothing for stallTimeout.
type watchedReader struct{ conn net.Conn }

func (w watchedReader) Read(p []byte) (int, error) {
	if err := w.conn.SetReadDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return w.conn.Read(p)
}
