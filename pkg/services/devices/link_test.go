package devices

import (
	"bytes"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestWhatWaitsForADeviceIsBounded(t *testing.T) {
	flow := packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}
	data, phone, w := flow.UDP(1, make([]byte, 1000)), new(presence), &wireGuard{link: newLink(nil, nil)}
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
