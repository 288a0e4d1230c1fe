package poller

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

const maxEvents = 64

// Load says how much one turn at a descriptor has found.
type Load uint8

const (
	// Light means that all has been read, and was not worth waking a thread for.
	Light Load = iota
	// Heavy means that all has been read, and was.
	Heavy
	// Backlog means that more may be waiting.
	Backlog
)

// heavyBytes take several times longer to encrypt than a thread takes to wake.
const heavyBytes = 32 << 10

// Drained returns the Load of a turn that has read so many bytes and left none.
func Drained(bytes int) Load {
	if bytes < heavyBytes {
		return Light
	}
	return Heavy
}

// Reader takes a turn at a descriptor: it reads a batch and deals with it. It
// is called by one worker at a time, and may wait for long only within Stall.
type Reader func(fd uintptr) (Load, error)

// source is a descriptor that is being served.
type source struct {
	fd     int
	read   Reader
	load   Load       // of its last turn
	ready  bool       // it is owed a turn, and so queued unless it is taken
	taken  bool       // by a worker
	failed chan error // takes the Reader's error
}

// Poller serves descriptors.
type Poller struct {
	epoll   *epoll
	cores   int
	workers sync.WaitGroup
	close   func() error

	mu       sync.Mutex // guards the fields below
	summons  sync.Cond  // resting workers wait for it
	released sync.Cond  // a source is no longer taken
	sources  map[int]*source
	queue    []*source
	resting  int  // workers that have not been summoned
	summoned int  // those that have, and are not yet up
	active   int  // those that have, or are up
	stalled  int  // goroutines within Stall, which may be workers
	watching bool // a worker waits for events
	closed   bool
}

// New returns a Poller with nothing to serve.
func New() (*Poller, error) {
	e, err := newEpoll()
	if err != nil {
		return nil, err
	}
	p := &Poller{epoll: e, cores: runtime.GOMAXPROCS(0), sources: map[int]*source{}}
	p.summons.L, p.released.L, p.close = &p.mu, &p.mu, sync.OnceValue(p.shutDown)
	return p, nil
}

// Serve has read called whenever f has something new, until read fails or f is closed.
func (p *Poller) Serve(f *File, read Reader) error {
	fd, ok := f.hold()
	if !ok {
		return net.ErrClosed
	}
	defer f.served.Done()
	s := &source{fd: fd, read: read, failed: make(chan error, 1)}
	if err := p.add(s); err != nil {
		return err
	}
	defer p.remove(s)
	select {
	case err := <-s.failed:
		return err
	case <-f.closing:
		return net.ErrClosed
	}
}

func (p *Poller) add(s *source) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return net.ErrClosed
	}
	if err := p.epoll.add(s.fd); err != nil {
		return err
	}
	// With a worker for each source, and one to watch, one is left for it however many others stall.
	for p.sources[s.fd] = s; p.resting+p.active <= len(p.sources); {
		p.resting++
		p.workers.Go(p.work)
	}
	if p.active <= p.stalled {
		p.summon()
	}
	return nil
}

func (p *Poller) remove(s *source) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sources, s.fd)
	if !p.closed {
		_ = p.epoll.remove(s.fd) // closing the descriptor does so too
	}
	s.ready, p.queue = false, slices.DeleteFunc(p.queue, func(other *source) bool { return other == s })
	for s.taken {
		p.released.Wait()
	}
}

// Stall runs something that may wait for long. If a Reader is the caller, the other descriptors are served meanwhile.
func (p *Poller) Stall(wait func()) {
	p.mu.Lock()
	// A worker that watches knows nothing of what has been queued since it began.
	if p.stalled++; p.active <= p.stalled || p.watching && len(p.queue) > 0 {
		p.summon()
	}
	p.mu.Unlock()
	wait()
	p.mu.Lock()
	p.stalled--
	p.mu.Unlock()
}

func (p *Poller) summon() {
	if p.resting > 0 {
		p.resting, p.summoned, p.active = p.resting-1, p.summoned+1, p.active+1
		p.summons.Signal()
	}
}

func (p *Poller) work() {
	events := make([]unix.EpollEvent, maxEvents)
	p.mu.Lock()
	for !p.closed {
		if p.summoned == 0 {
			p.summons.Wait()
			continue
		}
		p.summoned--
		p.run(events)
		p.resting, p.active = p.resting+1, p.active-1
	}
	p.mu.Unlock() // not deferred, since a Reader that panics does so without the lock
}

// run takes turns until there are none to take and another worker will see the next event.
// Like all that it calls, it is entered and left with mu held.
func (p *Poller) run(events []unix.EpollEvent) {
	for !p.closed {
		switch {
		case len(p.queue) > 0:
			p.takeTurn(events)
		case p.watching || p.active > 1+p.stalled:
			return
		default:
			p.watch(events)
		}
	}
}

func (p *Poller) watch(events []unix.EpollEvent) {
	p.watching = true
	p.mu.Unlock()
	got := p.epoll.wait(events)
	p.mu.Lock()
	p.watching = false
	p.note(got)
}

func (p *Poller) note(events []unix.EpollEvent) {
	for _, e := range events {
		if s := p.sources[int(e.Fd)]; s != nil && !s.ready {
			if s.ready = true; !s.taken {
				p.queue = append(p.queue, s)
			}
		}
	}
}

func (p *Poller) takeTurn(events []unix.EpollEvent) {
	s := p.queue[0]
	p.queue, s.ready, s.taken = slices.Delete(p.queue, 0, 1), false, true
	if p.needsHelp(s) {
		p.summon()
	}
	p.mu.Unlock()
	load, err := s.read(uintptr(s.fd))
	got := p.epoll.poll(events)
	p.mu.Lock()
	p.note(got)
	s.load, s.taken = load, false
	switch {
	case p.sources[s.fd] != s:
		p.released.Broadcast()
	case err != nil:
		delete(p.sources, s.fd)
		s.failed <- err
	case s.ready || load == Backlog:
		s.ready, p.queue = true, append(p.queue, s)
	}
}

// needsHelp reports whether a long turn would wait for that of s, although a core is free.
func (p *Poller) needsHelp(s *source) bool {
	isLong := func(s *source) bool { return s.load != Light }
	return isLong(s) && p.active < p.cores+p.stalled && slices.ContainsFunc(p.queue, isLong)
}

// Close ends the workers, once their turns are over. It may be called again.
func (p *Poller) Close() error { return p.close() }

func (p *Poller) shutDown() error {
	p.mu.Lock()
	p.closed = true
	p.summons.Broadcast()
	p.mu.Unlock()
	err := p.epoll.gate.Close()
	p.workers.Wait()
	return errors.Join(err, unix.Close(p.epoll.set))
}
