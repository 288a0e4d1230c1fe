package services

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// reattachInterval is how often an offer looks for a daemon that has gone.
const reattachInterval = 500 * time.Millisecond

// Remote is the Mesh of a daemon in another process. It outlasts restarts of the daemon.
type Remote struct {
	connect func(context.Context) (net.Conn, error)
	budget  budget

	mu      sync.Mutex
	session *session // for all calls but offers; nil before the first
	closed  bool
}

// NewRemote returns a Mesh that reaches the daemon's ServeControl through connect.
func NewRemote(connect func(context.Context) (net.Conn, error)) *Remote {
	return &Remote{connect: connect}
}

// Close aborts the connections that were dialled. Offers end with their contexts.
func (r *Remote) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.session == nil {
		return nil
	}
	return r.session.Close()
}

// Lookup implements Mesh.
func (r *Remote) Lookup(ctx context.Context, kind Kind, name string) (Entry, error) {
	if err := CheckName(name); err != nil {
		return Entry{}, err
	}
	entries, err := r.entries(ctx, call{Op: opLookup, Entry: Entry{Kind: kind, Name: name}})
	if err != nil {
		return Entry{}, err
	}
	return entries[0], nil
}

// FindMember implements Mesh.
func (r *Remote) FindMember(ctx context.Context, word string) (peer.ID, error) {
	entries, err := r.entries(ctx, call{Op: opFind, Target: word})
	if err != nil {
		return "", err
	} else if len(entries) != 1 {
		return "", errors.New("the daemon's answer names no member")
	}
	return entries[0].Owner, nil
}

// List implements Mesh.
func (r *Remote) List(ctx context.Context, kind Kind) ([]Entry, error) {
	return r.entries(ctx, call{Op: opList, Entry: Entry{Kind: kind}})
}

func (r *Remote) entries(ctx context.Context, request call) ([]Entry, error) {
	c, a, err := r.call(ctx, request)
	if err != nil {
		return nil, err
	}
	_ = c.Close()
	return a.Entries, nil
}

// Dial implements Mesh.
func (r *Remote) Dial(ctx context.Context, kind Kind, name, target string) (*Conn, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	c, a, err := r.call(ctx, call{Op: opDial, Entry: Entry{Kind: kind, Name: name}, Target: target})
	if err != nil {
		return nil, err
	}
	c.Ends = a.Ends
	return c, nil
}

// call makes one call, and returns its stream if the daemon accepted it.
func (r *Remote) call(ctx context.Context, request call) (*Conn, answer, error) {
	session, err := r.shared(ctx)
	if err != nil {
		return nil, answer{}, lostDaemon(ctx, err)
	}
	c, err := send(ctx, session, request)
	if err != nil {
		return nil, answer{}, lostDaemon(ctx, err)
	}
	var a answer
	err = c.Await(ctx, func() (err error) {
		a, err = protocol.ReadFrame[answer](c, maxAnswer)
		return err
	})
	if err != nil {
		err = lostDaemon(ctx, err)
	} else if err = errorOf(a.Verdict); err == nil {
		return c, a, nil
	}
	c.Abort()
	return nil, answer{}, err
}

func send(ctx context.Context, session *session, request call) (*Conn, error) {
	c, err := session.open(ctx)
	if err != nil {
		return nil, err
	}
	if err := protocol.WriteFrame(c, request); err != nil {
		c.Abort()
		return nil, err
	}
	return c, nil
}

func lostDaemon(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return Refuse(protocol.RefusedUnreachable, "lost the daemon (%v): start it again", err)
}

func (r *Remote) shared(ctx context.Context) (*session, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, net.ErrClosed
	}
	if r.session == nil || r.session.IsClosed() {
		conn, err := r.connect(ctx)
		if err != nil {
			return nil, err
		}
		r.session = newSession(conn, true, 0, &r.budget)
	}
	return r.session, nil
}

// Serve implements Mesh. If the daemon goes away after taking the offer, Serve repeats it to the next one.
func (r *Remote) Serve(ctx context.Context, o Offer) error {
	if o.Entry.Kind != Exit {
		if err := CheckName(o.Entry.Name); err != nil {
			return err
		}
	}
	var told OfferStatus
	notify := o.Notify
	o.Notify = func(s OfferStatus) {
		if s != told && notify != nil {
			notify(s)
		}
		told = s
	}
	for {
		err := r.serveOnce(ctx, &o)
		switch {
		case ctx.Err() != nil:
			return nil
		case CodeOf(err) != "":
			return err
		case told == OfferStatus{}:
			return lostDaemon(ctx, err)
		}
		o.Notify(OfferStatus{State: Detached})
		if !wake.Sleep(ctx, reattachInterval) {
			return nil
		}
	}
}

// serveOnce serves o through one connection to the daemon, and keeps o.Entry up to date for the next.
func (r *Remote) serveOnce(ctx context.Context, o *Offer) error {
	conn, err := r.connect(ctx)
	if err != nil {
		return err
	}
	session := newSession(conn, true, 2*MaxConnections, &r.budget)
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer cancel()
	tasks.Go(func() {
		movable := new(sync.Map)
		acceptAll(ctx, session, func(ctx context.Context, c *Conn) {
			var err error
			if c.Ends, err = ReadRequest[Ends](c); err == nil {
				c.movable = movable
				o.Handle(ctx, c)
			}
		})
	})

	control, err := send(ctx, session, call{Op: opOffer, Entry: o.Entry})
	if err != nil {
		return err
	}
	tasks.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case o.Entry = <-o.Updates:
				_ = protocol.WriteFrame(control, o.Entry) // the read below fails too
			}
		}
	})
	for {
		a, err := protocol.ReadFrame[answer](control, maxAnswer)
		if err != nil {
			return err
		}
		if err := errorOf(a.Verdict); err != nil {
			return err
		}
		o.Notify(a.Status)
	}
}
