package portmap

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// These tests send nothing. test/discovery has those with real gateways.

var request = Request{Local: netip.MustParseAddr("192.168.1.2"), UDP: 4001, TCP: 4001}

// fake is a router whose answer for each protocol the test sets.
type fake struct {
	name    string
	mu      sync.Mutex
	errs    map[string]error
	asked   map[uint16]bool // the outside ports
	removed int
}

func (r *fake) method() string { return r.name }

func (r *fake) answer(udp, tcp error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.errs = map[string]error{"udp": udp, "tcp": tcp}
}

func (r *fake) add(_ context.Context, f forward) (forward, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked[f.external], f.outside = true, netip.MustParseAddr("203.0.113.1")
	return f, r.errs[f.protocol]
}

func (r *fake) remove(context.Context, forward) { r.removed++ }

// run keeps a mapping with two routers, of which the second refuses at first.
type run struct {
	t             *testing.T
	first, second *fake
	stop          func()
	mu            sync.Mutex
	mapping       Mapping
}

func keeping(t *testing.T, test func(*run)) {
	synctest.Test(t, func(t *testing.T) {
		r := &run{t: t, first: &fake{name: "first", asked: map[uint16]bool{}}, second: &fake{name: "second", asked: map[uint16]bool{}}}
		r.second.answer(errRefused, errRefused)
		m := &mapper{request: request}
		for _, each := range []*fake{r.first, r.second} {
			m.finders = append(m.finders, func(context.Context, Request) (router, error) { return each, nil })
		}
		ctx, cancel := context.WithCancel(t.Context())
		var keeper sync.WaitGroup
		keeper.Go(func() {
			m.keep(ctx, nil, func(mapping Mapping, _ error) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.mapping = mapping
			})
		})
		r.stop = func() { cancel(); keeper.Wait() }
		defer r.stop()
		r.after(time.Second, "first", true, true)
		test(r)
	})
}

func (r *run) after(d time.Duration, method string, udp, tcp bool) {
	r.t.Helper()
	time.Sleep(d)
	r.mu.Lock()
	defer r.mu.Unlock()
	if m := r.mapping; m.Method != method || m.UDP.IsValid() != udp || m.TCP.IsValid() != tcp {
		r.t.Fatalf("the mapping is %+v", m)
	}
}

var silence = os.ErrDeadlineExceeded

func TestAMappingOutlastsSilenceUntilItsLeaseEnds(t *testing.T) {
	keeping(t, func(r *run) {
		r.first.answer(silence, silence)
		r.after(lease-2*time.Second, "first", true, true)
		r.after(2*time.Second, "", false, false)
		r.first.answer(nil, nil)
		r.after(firstRetry, "first", true, true)
		if r.stop(); len(r.first.asked) != 1 {
			r.t.Errorf("it asked for the ports %v", r.first.asked)
		}
	})
}

func TestOnePortOutlastsSilenceToo(t *testing.T) {
	keeping(t, func(r *run) {
		r.first.answer(nil, silence)
		r.after(lease-2*time.Second, "first", true, true)
		r.after(2*time.Second, "first", true, false)
	})
}

func TestAMappingIsRemovedAfterSilence(t *testing.T) {
	keeping(t, func(r *run) {
		r.first.answer(silence, silence)
		r.after(3*renewEvery, "first", true, true)
		if r.stop(); r.first.removed != 2 {
			r.t.Errorf("%d ports were removed", r.first.removed)
		}
	})
}

func TestARefusalEndsAMappingAtOnce(t *testing.T) {
	keeping(t, func(r *run) {
		r.first.answer(errRefused, nil)
		r.after(renewEvery, "first", false, true)
		r.first.answer(errRefused, errRefused)
		r.after(renewEvery, "", false, false)
	})
}

func TestTheSecondSilenceBringsAnotherProtocol(t *testing.T) {
	keeping(t, func(r *run) {
		r.first.answer(silence, silence)
		r.second.answer(nil, nil)
		r.after(renewEvery, "first", true, true)
		r.after(renewRetry, "second", true, true)
	})
}

func FuzzPCPAnswer(f *testing.F) {
	p, want := pcp{request}, forward{protocol: "udp", internal: 4001}
	granted := p.encode(want)
	granted[1] |= isAnswer
	for _, seed := range [][]byte{granted, granted[:24], {0, 0x81, 0, 1}, nil} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer []byte) {
		if check(p.encode(want), answer, pcpSize) != nil {
			return
		}
		if got, err := p.decode(want, answer); err == nil && (got.life < 0 || !got.outside.IsValid()) {
			t.Errorf("got %+v", got)
		}
	})
}
