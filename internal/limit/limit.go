// Package limit bounds what others can use of this node.
package limit

import (
	"sync"

	"golang.org/x/time/rate"
)

// Counter counts what is in use, in all and by each client. The zero value is ready.
type Counter[Client comparable] struct {
	mu       sync.Mutex
	total    int
	byClient map[Client]int
}

// Acquire counts one more for client, unless that would pass a limit.
func (c *Counter[Client]) Acquire(client Client, perClient, total int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byClient[client] >= perClient || c.total >= total {
		return false
	}
	if c.byClient == nil {
		c.byClient = map[Client]int{}
	}
	c.byClient[client]++
	c.total++
	return true
}

// Release undoes an Acquire that succeeded.
func (c *Counter[Client]) Release(client Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total--
	if c.byClient[client]--; c.byClient[client] == 0 {
		delete(c.byClient, client)
	}
}

// Bandwidth returns a limiter of bytes, for a positive rate. Its burst lets TCP
// reach that rate: a tenth of a second, and at least leastBurst.
func Bandwidth(bitsPerSecond int64, leastBurst int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(bitsPerSecond)/8, max(leastBurst, int(min(bitsPerSecond/80, 1<<30))))
}
