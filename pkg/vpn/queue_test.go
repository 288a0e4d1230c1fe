package vpn

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.zx2c4.com/wireguard/replay"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
	"github.com/mudler/edgevpn/pkg/vpn/path"
	"github.com/mudler/edgevpn/pkg/vpn/session"
)

// bottleneck is a queue on a clock of its own, whose stream takes one datagram each millisecond.
type bottleneck struct {
	*queue
	elapsed time.Duration
	waits   map[flowID][]time.Duration // of the datagrams that have left
}

func newBottleneck() *bottleneck {
	return &bottleneck{queue: newQueue(new(atomic.Int64), new(counters)), waits: map[flowID][]time.Duration{}}
}

func (b *bottleneck) now() time.Time { return time.Unix(1e9, 0).Add(b.elapsed) }

func (b *bottleneck) send(id flowID, count int) {
	datagram := make([]byte, DefaultMTU)
	datagram[0] = byte(id)
	binary.BigEndian.PutUint64(datagram[1:], uint64(b.elapsed))
	for range count {
		b.add(id, datagram, b.now())
	}
}

// tick returns how many datagrams it dropped.
func (b *bottleneck) tick() (dropped int) {
	before := b.counters[dropStreamBacklog].Load()
	b.elapsed += time.Millisecond
	if batch := b.take(nil, DefaultMTU, b.now()); len(batch) > 0 {
		id, sent := flowID(batch[lengthSize]), time.Duration(binary.BigEndian.Uint64(batch[lengthSize+1:]))
		b.waits[id] = append(b.waits[id], b.elapsed-sent)
	}
	return int(b.counters[dropStreamBacklog].Load() - before)
}

func TestAFloodHoldsUpNoOtherFlow(t *testing.T) {
	const flood, sparse, busy, ticks = 1, 2, 3, 1000
	b := newBottleneck()
	for i := range ticks {
		b.send(flood, 20)
		if i%20 == 10 {
			b.send(sparse, 1)
		}
		if i%4 == 0 {
			b.send(busy, 1)
		}
		b.tick()
	}
	for id, want := range map[flowID]struct {
		count int
		wait  time.Duration
	}{flood: {ticks / 2, staleIntervals * leastInterval}, sparse: {ticks / 20, 2 * time.Millisecond}, busy: {ticks/4 - 1, leastTarget}} {
		if waits := b.waits[id]; len(waits) < want.count || slices.Max(waits) > want.wait {
			t.Errorf("%d datagrams of flow %d left, after up to %v; want %+v", len(waits), id, slices.Max(waits), want)
		}
	}
}

func TestASenderThatHeedsLossKeepsTheQueueShortAndTheLinkBusy(t *testing.T) {
	const roundTrip, ticks = 40, 20_000
	b := newBottleneck()
	b.setRoundTrip(roundTrip * time.Millisecond)
	var news [roundTrip]struct{ delivered, dropped int } // on its way to the sender
	window, inFlight := 10.0, 0
	for i := range ticks {
		heard := &news[i%roundTrip]
		window, inFlight = window+float64(heard.delivered)/window, inFlight-heard.delivered-heard.dropped
		if heard.dropped > 0 {
			window *= 0.7
		}
		for ; inFlight < int(window); inFlight++ {
			b.send(1, 1)
		}
		before := len(b.waits[1])
		heard.dropped = b.tick()
		heard.delivered = len(b.waits[1]) - before
	}
	if waits := b.waits[1]; len(waits) < ticks*85/100 || slices.Max(waits) > 15*time.Millisecond {
		t.Errorf("the link was busy for %d of %d ms, and datagrams waited for up to %v", len(waits), ticks, slices.Max(waits))
	}
}

func TestABurstThatDrainsWithinTheIntervalLosesNothing(t *testing.T) {
	for roundTrip, count := range map[time.Duration]int{0: 100, 150 * time.Millisecond: 300} {
		b := newBottleneck()
		b.setRoundTrip(roundTrip)
		b.send(1, count)
		for range count {
			b.tick()
		}
		if got := len(b.waits[1]); got != count || b.total.Load() != 0 {
			t.Errorf("at a round trip of %v, %d of %d datagrams left, and %d bytes wait", roundTrip, got, count, b.total.Load())
		}
	}
}

func TestNothingLeavesThatTheReplayWindowWouldRefuse(t *testing.T) {
	const flood, sparse, ticks, perTick = 1, 2, 400, 50
	key := join(newRig(t, 1), newRig(t, 2), 0).key
	var (
		b        = newBottleneck()
		nonce    session.Nonce
		window   replay.Filter
		datagram = make([]byte, 2*protocol.Overhead)
		left     int
	)
	send := func(id flowID) {
		key.Seal(datagram, protocol.TypePacket, make([]byte, protocol.Overhead), &nonce)
		b.add(id, datagram, b.now())
	}
	for range ticks {
		for range 2 * perTick {
			send(flood)
		}
		send(sparse)
		b.elapsed += time.Millisecond
		for frame := range slices.Chunk(b.take(nil, perTick*len(datagram), b.now()), lengthSize+len(datagram)) {
			if h, _ := protocol.ParseHeader(frame[lengthSize:]); !window.ValidateCounter(h.Counter, math.MaxUint64) {
				t.Fatalf("after %v, datagram %d left too late", b.elapsed, h.Counter)
			}
			left++
		}
	}
	if left < ticks*(perTick-1) {
		t.Errorf("only %d datagrams left", left)
	}
}

func TestStreamsShareOneBacklog(t *testing.T) {
	var backlog atomic.Int64
	var queues []*queue
	datagram := make([]byte, protocol.MaxDatagram)
	for range 64 {
		q := newQueue(&backlog, new(counters))
		for q.counters[dropStreamBacklog].Load() == 0 {
			q.add(1, datagram, time.Time{})
		}
		if queues = append(queues, q); q.memory < streamShare/2 || q.memory > streamBacklog {
			t.Fatalf("stream %d took %d bytes", len(queues), q.memory)
		}
	}
	if most := totalBacklog + len(queues)*streamShare; backlog.Load() > int64(most) {
		t.Errorf("%d bytes wait, want at most %d", backlog.Load(), most)
	}
	for _, q := range queues {
		q.close()
		q.add(1, datagram, time.Time{})
	}
	if backlog.Load() != 0 {
		t.Errorf("%d bytes wait for streams that have ended", backlog.Load())
	}
}

func TestAFlowIsItsAddressesAndPorts(t *testing.T) {
	for _, flow := range []packettest.Flow{oneToTwo, {From: netip.MustParseAddr("fd00::1"), To: netip.MustParseAddr("fd00::2")}} {
		first, later := flow.TCP(0, 0, packettest.ACK, nil, nil), flow.TCP(1, 9, packettest.ACK, nil, []byte("data"))
		if flowOf(protocol.TypePacket, first) != flowOf(protocol.TypeUnsummed, later) {
			t.Errorf("one connection of %v makes two flows", flow)
		}
		for _, fromEnd := range []int{19, 21} { // the source port, and the destination address
			ids := map[flowID]bool{}
			for i := range 100 {
				changed := slices.Clone(first)
				changed[len(changed)-fromEnd] = byte(i)
				ids[flowOf(protocol.TypePacket, changed)] = true
			}
			if len(ids) < 50 {
				t.Errorf("100 connections of %v make %d flows", flow, len(ids))
			}
		}
	}
}

func TestOnlyEnvelopesThatAskForItTakeAStream(t *testing.T) {
	const knows = protocol.StreamEnvelopes
	for name, x := range map[string]struct {
		kind    protocol.DatagramType
		flags   protocol.OfferFlags // of the destination
		size    int
		outcome counter
	}{
		"asked":         {protocol.TypeStreamForward + protocol.StreamFlows - 1, knows, maxFrame, relayedDatagrams},
		"meant for UDP": {protocol.TypeForward, knows, 100, dropRelayNoPath},
		"to an old one": {protocol.TypeStreamForward, 0, 100, dropRelayNoPath},
		"too long":      {protocol.TypeStreamForward, knows, maxFrame + 1, dropMalformed},
	} {
		a, b, relay := newRig(t, 1), newRig(t, 2), newRig(t, 3)
		key, onward := join(a, relay, knows).key, join(relay, b, x.flags)
		onward.way, onward.stream = path.OverStream(), &stream{queue: newQueue(&relay.backlog, &relay.counters)}
		envelope, in := make([]byte, x.size), relay.newInbound()
		key.SealEnvelope(envelope, x.kind, relay.remotes.find(b.id).handle, &in.nonce)
		in.arriveBy(path.To(a.endpoint))
		in.open(envelope)
		in.flush()
		queued := onward.stream.queue.take(nil, 1, time.Now())
		if relay.counters[x.outcome].Load() != 1 || bytes.HasSuffix(queued, envelope) != (x.outcome == relayedDatagrams) {
			t.Errorf("%s: %d bytes are queued, and the counters are %v", name, len(queued), relay.Counters())
		}
	}
}

func TestALateFragmentFindsItsPacketBehindManyOthers(t *testing.T) {
	var a assembly
	piece := func(id uint32, offset uint16) []byte {
		whole, _ := a.add(protocol.Fragment{ID: id, Offset: offset, Total: 2, Data: []byte{byte(id)}})
		return whole
	}
	piece(0, 0)
	for id := range uint32(200) {
		piece(id+1, 0)
		piece(id+1, 1)
	}
	if piece(0, 1) == nil {
		t.Error("the packet was given up")
	}
}
