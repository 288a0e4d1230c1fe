package devices

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	wg "golang.zx2c4.com/wireguard/device"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestWhatWaitsForADeviceIsBounded(t *testing.T) {
	flow := packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}
	data, phone, w := flow.UDP(1, make([]byte, 1000)), new(presence), &wireGuard{link: newLink(nil, nil), dns: new(dnsServer)}
	w.peers.Store(&map[netip.Addr]*presence{flow.To: phone})
	flood := func() (taken int) {
		var p packet.Packet
		for range 10_000 {
			if p.Parse(data) && w.Write(&p) {
				taken++
			}
		}
		return taken
	}
	if taken := flood(); taken != maxAwaiting {
		t.Errorf("%d packets wait for a device that is away", taken)
	}
	phone.set(true)
	if taken := flood(); taken < maxQueued/2/len(data) || taken > maxQueued/len(data) {
		t.Errorf("%d packets wait for one that is there", taken)
	}
	buffers, sizes := [][]byte{make([]byte, 2000), make([]byte, 2000)}, make([]int, 2)
	if n, err := w.link.Read(buffers, sizes, 16); n != 2 || err != nil || !bytes.Equal(buffers[1][16:16+sizes[1]], data) {
		t.Errorf("read %d packets of %v bytes: %v", n, sizes, err)
	}
}

func TestOnlyTheGatewaysResolverSendsFromItsAddress(t *testing.T) {
	flow := packettest.Flow{From: resolverAddress(), To: netip.MustParseAddr("10.1.0.2")}
	w := &wireGuard{link: newLink(nil, nil), dns: &dnsServer{address: flow.From}}
	w.peers.Store(&map[netip.Addr]*presence{flow.To: {}})
	var p packet.Packet
	if p.Parse(flow.UDP(1, []byte("an answer"))); w.Write(&p) {
		t.Error("the tunnel may answer in the resolver's place")
	}
	if (portSink{w}).Packet(&p); len(w.link.queue.take()) != 2+len(p.Data) {
		t.Error("the device does not get just the resolver's answer")
	}
}

func TestAFullWindowWaitsForRoomOrGivesUpOnWhatWasDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &newLink(nil, nil).leaving
		wantWait := func(want time.Duration) {
			t.Helper()
			start := time.Now()
			if w.wait(); time.Since(start) != want {
				t.Errorf("waited %v, want %v", time.Since(start), want)
			}
		}
		w.add(maxInside)
		time.AfterFunc(time.Millisecond, func() { w.remove(1) })
		wantWait(time.Millisecond)
		w.add(1)
		wantWait(lostAfter)
		w.add(1)
		wantWait(0)
	})
}

// repeatingBind receives one message again and again, and sends nowhere.
type repeatingBind struct {
	conn.Bind
	message *[]byte
}

func (b repeatingBind) Open(uint16) ([]conn.ReceiveFunc, uint16, error) {
	return []conn.ReceiveFunc{func(packets [][]byte, sizes []int, _ []conn.Endpoint) (int, error) {
		sizes[0] = copy(packets[0], *b.message)
		return 1, nil
	}}, 0, nil
}

func (repeatingBind) Send([][]byte, conn.Endpoint) error { return nil }

func TestOnlyPacketsUnderOurKeysFillTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		message := func(kind, index uint32) []byte {
			return append(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, kind), index), make([]byte, 84)...)
		}
		var arriving []byte
		bind := pacedBind{repeatingBind{message: &arriving}, newLink(nil, nil)}
		receivers, _, _ := bind.Open(0)
		send := func(kind, index uint32) { _ = bind.Send([][]byte{message(kind, index)}, nil) }
		wantPause := func(index uint32, want time.Duration) {
			t.Helper()
			arriving = message(wg.MessageTransportType, index)
			time.Sleep(lostAfter)
			start := time.Now()
			for range maxInside + 1 {
				_, _ = receivers[0]([][]byte{make([]byte, 100)}, make([]int, 1), nil)
			}
			if time.Since(start) != want {
				t.Errorf("packets with index %d have stopped the port for %v, want %v", index, time.Since(start), want)
			}
		}
		send(wg.MessageInitiationType, 1)
		send(wg.MessageResponseType, 2)
		send(wg.MessageTransportType, 3)
		wantPause(1, lostAfter)
		wantPause(2, lostAfter)
		wantPause(3, 0)
		for i := range uint32(2 * minIndexes) {
			send(wg.MessageResponseType, 10+i)
		}
		wantPause(1, 0)
		wantPause(10+minIndexes, lostAfter)
	})
}
