package forward

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// behaviour is what a pretended server does with a query. nil is silence.
type behaviour func(query *dns.Msg) *dns.Msg

func silent(*dns.Msg) *dns.Msg { return nil }

func says(rcode int, records ...string) behaviour {
	return func(query *dns.Msg) *dns.Msg {
		answer := new(dns.Msg).SetRcode(query, rcode)
		for _, text := range records {
			rr, err := dns.NewRR(text)
			if err != nil {
				panic(err)
			}
			if rr.Header().Rrtype == dns.TypeSOA {
				answer.Ns = append(answer.Ns, rr)
			} else {
				answer.Answer = append(answer.Answer, rr)
			}
		}
		return answer
	}
}

const (
	address = "www.example. 60 A 192.0.2.1"
	zone    = "example. 300 SOA ns.example. admin.example. 1 1 1 1 30"
)

// network is a Forwarder whose servers exist in memory. Server i has port i.
type network struct {
	*Forwarder
	Upstream
	mu    sync.Mutex
	asked []int
}

func newNetwork(cacheSize int, servers ...behaviour) *network {
	n := &network{Forwarder: New(cacheSize)}
	for i := range servers {
		n.Servers = append(n.Servers, netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i)))
	}
	n.exchange = func(ctx context.Context, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
		n.mu.Lock()
		n.asked = append(n.asked, int(server.Port()))
		n.mu.Unlock()
		if answer := servers[server.Port()](query); answer != nil {
			return answer, nil
		}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return n
}

func (n *network) ask(name string) (*dns.Msg, error) {
	return n.Ask(context.Background(), new(dns.Msg).SetQuestion(name, dns.TypeA), n.Upstream)
}

func TestAnswersAreCachedForTheirTTL(t *testing.T) {
	for name, c := range map[string]struct {
		server behaviour
		lasts  time.Duration
	}{
		"an address":          {says(dns.RcodeSuccess, address), time.Minute},
		"the shortest TTL":    {says(dns.RcodeSuccess, "www.example. 10 CNAME a.example.", "a.example. 60 A 192.0.2.1"), 10 * time.Second},
		"a very long TTL":     {says(dns.RcodeSuccess, "www.example. 999999 A 192.0.2.1"), time.Hour},
		"TTL 0":               {says(dns.RcodeSuccess, "www.example. 0 A 192.0.2.1"), 0},
		"no such name":        {says(dns.RcodeNameError, zone), 30 * time.Second},
		"no such type":        {says(dns.RcodeSuccess, zone), 30 * time.Second},
		"absence without SOA": {says(dns.RcodeNameError), 0},
		"a failure":           {says(dns.RcodeServerFailure, zone), 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNetwork(10, c.server)
				_, _ = n.ask("www.example.")
				if c.lasts > 0 {
					time.Sleep(c.lasts - time.Second)
					answer, err := n.ask("WWW.Example.")
					if err != nil || len(n.asked) != 1 || records(answer)[0].Header().Ttl != 1 {
						t.Fatalf("a second before the end: %d questions sent, and %v, %v", len(n.asked), answer, err)
					}
					time.Sleep(time.Second)
				}
				if _, _ = n.ask("www.example."); len(n.asked) != 2 {
					t.Fatalf("at the end: %d questions sent, want 2", len(n.asked))
				}
			})
		})
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	for size, want := range map[int]int{0: 4, 2: 4, 3: 3} {
		n := newNetwork(size, says(dns.RcodeSuccess, address))
		for _, name := range []string{"a.", "b.", "c.", "a."} {
			_, _ = n.ask(name)
		}
		if len(n.asked) != want {
			t.Errorf("a cache of %d sent %d questions, want %d", size, len(n.asked), want)
		}
	}
}

func TestOtherServersGetOtherCacheEntries(t *testing.T) {
	n := newNetwork(10, says(dns.RcodeNameError, zone), says(dns.RcodeSuccess, address))
	_, _ = n.ask("www.example.")
	n.Servers = n.Servers[1:]
	if answer, err := n.ask("www.example."); err != nil || len(answer.Answer) != 1 {
		t.Fatalf("after a change of servers: %v, %v", answer, err)
	}
}

func TestServersAreAskedInTurn(t *testing.T) {
	found, absent := says(dns.RcodeSuccess, address), says(dns.RcodeNameError, zone)
	confused := func(query *dns.Msg) *dns.Msg { return found(query.Copy().SetQuestion("other.", dns.TypeA)) }
	ancient := func(query *dns.Msg) *dns.Msg {
		if query.IsEdns0() != nil {
			return says(dns.RcodeFormatError)(query)
		}
		return found(query)
	}
	for name, c := range map[string]struct {
		servers  []behaviour
		disjoint bool
		rcode    int
		asked    []int // by two questions
	}{
		"the first answers":         {[]behaviour{found, found}, false, dns.RcodeSuccess, []int{0, 0}},
		"a silent one goes last":    {[]behaviour{silent, found}, false, dns.RcodeSuccess, []int{0, 1, 1}},
		"a refusal is passed over":  {[]behaviour{says(dns.RcodeRefused), found}, false, dns.RcodeSuccess, []int{0, 1, 0, 1}},
		"so is another question":    {[]behaviour{confused, absent}, false, dns.RcodeNameError, []int{0, 1, 0, 1}},
		"absence is final":          {[]behaviour{absent, found}, false, dns.RcodeNameError, []int{0, 0}},
		"unless the servers differ": {[]behaviour{absent, found}, true, dns.RcodeSuccess, []int{0, 1, 0, 1}},
		"and the other one is up":   {[]behaviour{absent, silent}, true, dns.RcodeNameError, []int{0, 1, 0}},
		"a server without EDNS":     {[]behaviour{ancient}, false, dns.RcodeSuccess, []int{0, 0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := newNetwork(0, c.servers...)
				n.Disjoint = c.disjoint
				for range 2 {
					if answer, err := n.ask("www.example."); err != nil || answer.Rcode != c.rcode {
						t.Fatalf("got %v, %v", answer, err)
					}
				}
				if !slices.Equal(n.asked, c.asked) {
					t.Errorf("asked servers %v, want %v", n.asked, c.asked)
				}
			})
		})
	}
}

func TestALoopEndsWithOneQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			n     *network
			again sync.WaitGroup
		)
		n = newNetwork(10, func(*dns.Msg) *dns.Msg {
			again.Go(func() { _, _ = n.ask("www.example.") })
			return nil
		})
		_, err := n.ask("www.example.")
		again.Wait()
		if !errors.Is(err, context.DeadlineExceeded) || len(n.asked) != 1 {
			t.Fatalf("%d questions sent, and then %v", len(n.asked), err)
		}
	})
}

func TestPendingQuestionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(10, silent)
		var waiting sync.WaitGroup
		for i := range MaxPending {
			waiting.Go(func() { _, _ = n.ask(fmt.Sprint(i, ".example.")) })
		}
		synctest.Wait()
		if _, err := n.ask("more.example."); !errors.Is(err, ErrBusy) {
			t.Errorf("past the limit: %v", err)
		}
		waiting.Wait()
		if _, err := n.ask("more.example."); errors.Is(err, ErrBusy) {
			t.Error("still busy after the others have ended")
		}
	})
}

func TestResolvConfIsFollowed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	synctest.Test(t, func(t *testing.T) {
		conf := ResolvConf{Path: path}
		for _, c := range [][2]string{
			{"# made by hand\r\nsearch lan\r\n  nameserver\t192.0.2.1 # first\r\nnameserver fe80::1%eth0\r\nnameserver nonsense", "[192.0.2.1:53 [fe80::1%eth0]:53]"},
			{"nameserver 192.0.2.2\n", "[192.0.2.2:53]"},
			{"", "[]"},
		} {
			if err := os.WriteFile(path, []byte(c[0]), 0o600); err != nil {
				t.Fatal(err)
			}
			time.Sleep(rereadAfter)
			if got := fmt.Sprint(conf.Servers()); got != c[1] {
				t.Errorf("%q gives %s, want %s", c[0], got, c[1])
			}
		}
	})
}
