package netstack

import (
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
)

// maxOrphans is how many closed connections may wait for their peers to take the rest.
const maxOrphans = 1024

// orphans bounds those connections, as a kernel does. gVisor keeps each, with
// its buffer, for as long as the peer answers that it has no room.
type orphans struct {
	limit   int
	mu      sync.Mutex
	waiting []orphan // the oldest first
}

type orphan struct {
	tcpip.Endpoint
	peer tcpip.Address
}

// add takes a connection that has been closed. Past the limit, it resets the oldest of the address that has the most.
func (o *orphans) add(closed orphan) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting = append(slices.DeleteFunc(o.waiting, func(c orphan) bool { return finishedSending(c) }), closed)
	if len(o.waiting) <= o.limit {
		return
	}
	held, most := map[tcpip.Address]int{}, 0
	for _, c := range o.waiting {
		held[c.peer]++
		most = max(most, held[c.peer])
	}
	i := slices.IndexFunc(o.waiting, func(c orphan) bool { return held[c.peer] == most })
	o.waiting[i].Abort()
	o.waiting = slices.Delete(o.waiting, i, i+1)
}

func finishedSending(c tcpip.Endpoint) bool {
	state := tcp.EndpointState(c.State())
	return state == tcp.StateFinWait2 || state == tcp.StateTimeWait || state == tcp.StateClose || state == tcp.StateError
}
