package vpn

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

// Sighting is what the tunnel has seen of an attempt to reach a port. Since the tunnel lies between
// the two hosts' firewalls, that tells which of them is in the way, whatever their rules look like.
type Sighting struct {
	Attempted time.Time // zero if it has not passed
	Reply     protocol.PortReply
	Replied   time.Time
	By        netip.Addr // the reply's source
}

// maxWatchedAttempts is how many sockets' attempts a Watch tells apart. The one that it is for is among the first.
const maxWatchedAttempts = 256

// Watch follows one attempt, at either end of the tunnel. Other programs may
// be connecting to the same port meanwhile, and a reply to any of them will do.
type Watch struct {
	v       *VPN
	query   protocol.PortQuery
	refused func()

	mu       sync.Mutex
	attempts []packet.Ends
	seen     Sighting
}

// watches is replaced at each change, so that a packet costs one load while there are none.
type watches struct {
	mu  sync.Mutex // orders changes
	all atomic.Pointer[[]*Watch]
}

func (ws *watches) change(edit func([]*Watch) []*Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	var all []*Watch
	if before := ws.all.Load(); before != nil {
		all = slices.Clone(*before)
	}
	if all = edit(all); len(all) == 0 {
		ws.all.Store(nil)
	} else {
		ws.all.Store(&all)
	}
}

// Watch follows an attempt until Stop. refused is called if the reply is a refusal, and must not block.
func (v *VPN) Watch(q protocol.PortQuery, refused func()) *Watch {
	w := &Watch{v: v, query: q, refused: refused}
	v.watches.change(func(all []*Watch) []*Watch { return append(all, w) })
	return w
}

// Stop returns what has been seen. It may be called again.
func (w *Watch) Stop() Sighting {
	w.v.watches.change(func(all []*Watch) []*Watch {
		return slices.DeleteFunc(all, func(other *Watch) bool { return other == w })
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.seen
}

// observe shows the watches a packet that comes from, or goes to, the host or one of its devices.
func (v *VPN) observe(p *packet.Packet) {
	if all := v.watches.all.Load(); all != nil {
		showTo(*all, p)
	}
}

func showTo(all []*Watch, p *packet.Packet) {
	attempt, attempts := p.Attempt()
	answered, reply := p.Reply()
	source, _ := p.Addresses()
	for _, w := range all {
		if attempts && w.concerns(attempt) {
			w.noteAttempt(attempt)
		} else if reply != "" && w.concerns(answered) {
			w.noteReply(answered, reply, source)
		}
	}
}

func (w *Watch) concerns(e packet.Ends) bool {
	return e.Destination == w.query.Server && e.Source.Addr() == w.query.Client && w.query.UDP == (e.Protocol == packet.UDP)
}

func (w *Watch) noteAttempt(e packet.Ends) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.attempts) < maxWatchedAttempts && !slices.Contains(w.attempts, e) {
		w.attempts = append(w.attempts, e)
	}
	if w.seen.Attempted.IsZero() {
		w.seen.Attempted = time.Now()
	}
}

func (w *Watch) noteReply(to packet.Ends, reply protocol.PortReply, by netip.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.seen.Reply != "" || !slices.Contains(w.attempts, to) { // such as the reset of an older connection
		return
	}
	if w.seen.Reply, w.seen.Replied, w.seen.By = reply, time.Now(), by; reply != protocol.ReplyAccepted {
		w.refused()
	}
}
