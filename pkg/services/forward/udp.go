package forward

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/zap"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services"
)

const (
	// MaxFlows is how many UDP clients are served at once. One more displaces the one that has been quiet longest,
	// because clients such as DNS resolvers use each port once and never say goodbye.
	MaxFlows = 1024
	// FlowIdle is how long a client keeps its source port at the target without traffic in either direction.
	FlowIdle = 2 * time.Minute

	// Datagrams wait while their stream is being opened or is full, and are dropped beyond these bounds.
	maxQueuedPerFlow = 256
	maxQueuedBytes   = 16 << 20
	// redialPause keeps a client of a missing service from causing a dial for each datagram.
	redialPause = time.Second
	// socketBuffer is what the listener asks for; the kernel may grant less.
	socketBuffer = 4 << 20
)

// flow is one client of a UDP listener, and its stream to the service.
type flow struct {
	client *dns.SessionUDP // its address, and the local one that it wrote to, which replies must come from
	queue  chan []byte     // framed datagrams; closed by run, once the flow has left the table
	stop   context.CancelFunc
	active atomic.Int64 // when a datagram last passed, as time since udpListener.epoch
}

type udpListener struct {
	mesh   services.Mesh
	name   string
	socket *net.UDPConn
	log    *zap.Logger
	epoch  time.Time
	queued atomic.Int64 // bytes in all queues
	tasks  sync.WaitGroup

	mu    sync.Mutex
	flows map[string]*flow // by client address
}

// ConnectUDP passes the datagrams that reach socket on to the named service, and the replies back, until ctx ends.
// It closes socket.
func ConnectUDP(ctx context.Context, mesh services.Mesh, name string, socket *net.UDPConn, log *zap.Logger) error {
	// Only the option of the socket's own family can be set, and a socket that is bound to one address needs neither.
	_ = ipv4.NewPacketConn(socket).SetControlMessage(ipv4.FlagDst, true)
	_ = ipv6.NewPacketConn(socket).SetControlMessage(ipv6.FlagDst, true)
	_ = socket.SetReadBuffer(socketBuffer)

	l := &udpListener{
		mesh: mesh, name: name, socket: socket, log: log.With(zap.String("service", name)),
		epoch: time.Now(), flows: map[string]*flow{},
	}
	ctx, cancel := context.WithCancel(ctx)
	defer l.tasks.Wait()
	defer cancel()
	l.tasks.Go(func() { <-ctx.Done(); _ = socket.Close() })

	buf := make([]byte, lengthSize+maxDatagram)
	for {
		n, client, err := dns.ReadFromSessionUDP(socket, buf[lengthSize:])
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read from %s: %w", socket.LocalAddr(), err)
		}
		l.enqueue(ctx, client, frame(buf, n))
	}
}

// enqueue hands a copy of framed to the client's flow, which it starts if need be.
func (l *udpListener) enqueue(ctx context.Context, client *dns.SessionUDP, framed []byte) {
	key := client.RemoteAddr().String()
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.flows[key]
	if f == nil {
		if len(l.flows) >= MaxFlows {
			l.evictLocked()
		}
		ctx, stop := context.WithCancel(ctx)
		f = &flow{client: client, queue: make(chan []byte, maxQueuedPerFlow), stop: stop}
		l.flows[key] = f
		l.tasks.Go(func() { l.run(ctx, key, f) })
	}
	l.touch(f)
	if len(f.queue) < cap(f.queue) && l.queued.Load() < maxQueuedBytes {
		l.queued.Add(int64(len(framed)))
		f.queue <- bytes.Clone(framed)
	}
}

func (l *udpListener) touch(f *flow) { f.active.Store(int64(time.Since(l.epoch))) }

func (l *udpListener) evictLocked() {
	var oldest *flow
	var oldestKey string
	for key, f := range l.flows {
		if oldest == nil || f.active.Load() < oldest.active.Load() {
			oldest, oldestKey = f, key
		}
	}
	oldest.stop()
	delete(l.flows, oldestKey)
}

// run carries f until it ends, and then forgets it. The client's next datagram starts a new flow.
func (l *udpListener) run(ctx context.Context, key string, f *flow) {
	if c, err := dial(ctx, l.mesh, l.name, true, l.log); err == nil {
		l.carry(ctx, f, c)
	} else {
		wake.Sleep(ctx, redialPause)
	}
	f.stop()
	l.mu.Lock()
	if l.flows[key] == f {
		delete(l.flows, key)
	}
	l.mu.Unlock()
	close(f.queue)
	for framed := range f.queue {
		l.queued.Add(-int64(len(framed)))
	}
}

func (l *udpListener) carry(ctx context.Context, f *flow, c *services.Conn) {
	var replies sync.WaitGroup
	defer replies.Wait()
	defer c.Abort()
	defer context.AfterFunc(ctx, c.Abort)()
	replies.Go(func() {
		defer f.stop()
		eachDatagram(c, func(d []byte) {
			l.touch(f)
			_, _ = dns.WriteToSessionUDP(l.socket, d, f.client) // a datagram may be lost
		})
	})
	idle := time.NewTimer(FlowIdle)
	defer idle.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case framed := <-f.queue:
			l.queued.Add(-int64(len(framed)))
			if _, err := c.Write(framed); err != nil {
				return
			}
		case <-idle.C:
			quiet := time.Since(l.epoch) - time.Duration(f.active.Load())
			if quiet >= FlowIdle {
				return
			}
			idle.Reset(FlowIdle - quiet)
		}
	}
}
