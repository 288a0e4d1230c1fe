package forward

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"
)

const (
	maxTTL = 3600
	// maxCachedSize keeps a cache's memory in proportion to its length.
	maxCachedSize = 8 << 10
)

// cache holds the answers that were used last. A nil cache holds none.
type cache struct{ answers *lru.Cache[question, cached] }

type cached struct {
	answer *dns.Msg // never changed
	at     time.Time
	ttl    uint32
}

func newCache(size int) *cache {
	answers, err := lru.New[question, cached](size)
	if err != nil {
		return nil // a size of 0
	}
	return &cache{answers}
}

// get returns a copy of the answer, with what is left of its TTL, or nil.
func (c *cache) get(q question) *dns.Msg {
	if c == nil {
		return nil
	}
	held, ok := c.answers.Get(q)
	// The wall clock, because the monotonic one stands still while a laptop sleeps.
	age := time.Now().Round(0).Sub(held.at)
	if !ok || age < 0 || age >= time.Duration(held.ttl)*time.Second {
		return nil
	}
	answer := held.answer.Copy()
	for _, rr := range records(answer) {
		rr.Header().Ttl = held.ttl - uint32(age/time.Second)
	}
	return answer
}

func (c *cache) put(q question, answer *dns.Msg) {
	if ttl := lifetime(answer); c != nil && ttl > 0 && answer.Len() <= maxCachedSize {
		c.answers.Add(q, cached{answer, time.Now().Round(0), ttl})
	}
}

// lifetime returns for how many seconds an answer holds. That a name or type is
// absent holds for as long as the zone's SOA says, and without one not at all
// (RFC 2308).
func lifetime(answer *dns.Msg) uint32 {
	ttl, stated := uint32(maxTTL), answer.Rcode == dns.RcodeSuccess && len(answer.Answer) > 0
	for _, rr := range records(answer) {
		ttl = min(ttl, rr.Header().Ttl)
	}
	for _, rr := range answer.Ns {
		if soa, ok := rr.(*dns.SOA); ok {
			ttl, stated = min(ttl, soa.Minttl), true
		}
	}
	if !stated {
		return 0
	}
	return ttl
}

func records(m *dns.Msg) []dns.RR { return slices.Concat(m.Answer, m.Ns, m.Extra) }
