// Package forward passes DNS questions on to other servers, and remembers the
// answers for as long as their TTLs allow.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"
)

const (
	// MaxPending is how many questions may wait for an answer at once.
	MaxPending = 1024

	// A stub resolver waits five seconds. That is time for two servers, or for
	// one that is slow.
	serverTimeout     = 2 * time.Second
	lastServerTimeout = 4 * time.Second
	// shunFor is how long a server that did not answer is asked last.
	shunFor    = 30 * time.Second
	maxShunned = 64

	// datagramSize crosses any IPv6 path in one piece.
	datagramSize = 1232
)

var (
	// ErrNoServers means that there is nobody to ask.
	ErrNoServers = errors.New("no server to forward to")
	// ErrBusy means that MaxPending questions are waiting already.
	ErrBusy = errors.New("too many questions are waiting")
)

// Upstream is whom to ask, in order.
type Upstream struct {
	Servers []netip.AddrPort
	// Disjoint says that one server may know a name that another does not, so
	// that an empty answer is final only when all have given it.
	Disjoint bool
}

// question is all that decides an answer.
type question struct {
	dns.Question
	dnssec, unchecked bool
	servers           string
}

// Forwarder is safe for concurrent use.
type Forwarder struct {
	cache   *cache
	shunned *lru.Cache[netip.AddrPort, time.Time] // until when
	// A question that comes back to us through a loop joins itself here, and
	// ends with the first timeout.
	flights singleflight.Group
	pending atomic.Int64
	hits    atomic.Uint64

	exchange func(context.Context, *dns.Msg, netip.AddrPort) (*dns.Msg, error)
}

// New returns a Forwarder that remembers that many answers.
func New(cacheSize int) *Forwarder {
	shunned, _ := lru.New[netip.AddrPort, time.Time](maxShunned) // fails only for a size below 1
	return &Forwarder{cache: newCache(cacheSize), shunned: shunned, exchange: exchange}
}

// CacheHits counts the questions that were answered from memory.
func (f *Forwarder) CacheHits() uint64 { return f.hits.Load() }

// Ask returns an answer to query's one question, for the caller to keep. It has
// no OPT record, and is not authoritative. Of the query only the question and the
// DO and CD bits travel on: no client's subnet or cookie does.
func (f *Forwarder) Ask(ctx context.Context, query *dns.Msg, up Upstream) (*dns.Msg, error) {
	if len(up.Servers) == 0 {
		return nil, ErrNoServers
	}
	opt := query.IsEdns0()
	q := question{query.Question[0], opt != nil && opt.Do(), query.CheckingDisabled, fmt.Sprint(up)}
	q.Name = dns.CanonicalName(q.Name)
	if answer := f.cache.get(q); answer != nil {
		f.hits.Add(1)
		return answer, nil
	}

	defer f.pending.Add(-1)
	if f.pending.Add(1) > MaxPending {
		return nil, ErrBusy
	}
	shared, err, _ := f.flights.Do(fmt.Sprint(q), func() (any, error) {
		answer, err := f.askInTurn(ctx, q, up)
		if err == nil {
			f.cache.put(q, answer)
		}
		return answer, err
	})
	if answer, ok := shared.(*dns.Msg); ok && err == nil {
		return answer.Copy(), nil
	}
	return nil, err
}

func (f *Forwarder) askInTurn(ctx context.Context, q question, up Upstream) (*dns.Msg, error) {
	var (
		willing, shunned []netip.AddrPort
		empty            *dns.Msg
		failures         error
	)
	for _, server := range up.Servers {
		if until, _ := f.shunned.Get(server); time.Now().Before(until) {
			shunned = append(shunned, server)
		} else {
			willing = append(willing, server)
		}
	}
	for i, server := range slices.Concat(willing, shunned) {
		if empty != nil && (!up.Disjoint || i >= len(willing)) {
			break
		}
		timeout := serverTimeout
		if i == len(up.Servers)-1 && empty == nil {
			timeout = lastServerTimeout
		}
		switch answer, err := f.askOne(ctx, q, server, timeout); {
		case err != nil:
			failures = errors.Join(failures, fmt.Errorf("%s: %w", server, err))
		case len(answer.Answer) > 0:
			return answer, nil
		case empty == nil:
			empty = answer
		}
	}
	if empty != nil {
		return empty, nil
	}
	return nil, failures
}

func (f *Forwarder) askOne(ctx context.Context, q question, server netip.AddrPort, timeout time.Duration) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	query := &dns.Msg{
		MsgHdr:   dns.MsgHdr{Id: dns.Id(), RecursionDesired: true, CheckingDisabled: q.unchecked},
		Question: []dns.Question{q.Question},
	}
	answer, err := f.exchange(ctx, query.SetEdns0(datagramSize, q.dnssec), server)
	if err == nil && answer.Rcode == dns.RcodeFormatError {
		// That is how a server says that it does not know EDNS.
		query.Extra = nil
		answer, err = f.exchange(ctx, query, server)
	}
	if err != nil {
		f.shunned.Add(server, time.Now().Add(shunFor))
		return nil, err
	}
	f.shunned.Remove(server)
	if answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError {
		return nil, fmt.Errorf("it answered %s", dns.RcodeToString[answer.Rcode])
	}
	if !answer.Response || len(answer.Question) != 1 || !strings.EqualFold(answer.Question[0].String(), q.String()) {
		return nil, errors.New("it answered another question")
	}
	answer.Authoritative = false
	answer.Extra = slices.DeleteFunc(answer.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
	return answer, nil
}

// exchange asks over UDP, and again over TCP if the answer did not fit.
func exchange(ctx context.Context, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	answer, err := exchangeOver(ctx, "udp", query, server)
	// A server may cut its answer in mid-record, which is an error to the parser.
	if answer != nil && answer.Truncated {
		return exchangeOver(ctx, "tcp", query, server)
	}
	return answer, err
}

func exchangeOver(ctx context.Context, network string, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	client := dns.Client{Net: network, Timeout: lastServerTimeout}
	conn, err := client.DialContext(ctx, server.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// The client heeds a context's deadline, but not its cancellation.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answer, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	return answer, err
}
