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
	waiting []tcpip.Endpoint // the oldest first
}

// add takes a connection that has been closed, and past the limit resets the oldest.
func (o *orphans) add(endpoint tcpip.Endpoint) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting = append(slices.DeleteFunc(o.waiting, finishedSending), endpoint)
	if len(o.waiting) > o.limit {
		o.waiting[0].Abort()
		o.waiting = slices.Delete(o.waiting, 0, 1)
	}
}

func finishedSending(endpoint tcpip.Endpoint) bool {
	state := tcp.EndpointState(endpoint.State())
	return state == tcp.StateFinWait2 || state == tcp.StateTimeWait || state == tcp.StateClose || state == tcp.StateError
}
