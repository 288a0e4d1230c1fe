package lab_test

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestEmulatedLinkKeepsToItsRateAndDelay(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan, lab.Emulated), l.Host("b", lan)
	c := lab.Conditions{Rate: 40e6, Delay: 5 * time.Millisecond, Loss: 0.01, Reorder: 0.02, ReorderBy: time.Millisecond}
	a.Link().Emulate(c)
	for _, addr := range []netip.Addr{b.IPv4(), b.IPv6()} {
		pinger := a.StartPing(addr, 10*time.Millisecond)
		pinger.WaitReplies(1, lab.Patience)
		if rate := a.Copy(b, addr, 2<<20).BitsPerSecond(); rate > float64(c.Rate) {
			t.Errorf("%.0f bits a second went to %v", rate, addr)
		}
		if trip := slices.Min(pinger.Trips()); trip < 2*c.Delay {
			t.Errorf("a ping to %v took %v", addr, trip)
		}
	}
	if fates := a.Link().Fates(); fates.Lost == 0 || fates.Late == 0 {
		t.Errorf("the fates were %+v", fates)
	}
}

func TestEmulatedLinkJudgesEachPacketOfABatch(t *testing.T) {
	t.Parallel()
	const count, size = 60, 1000
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan, lab.Emulated, lab.IPv6Disabled), l.Host("b", lan, lab.IPv6Disabled)
	in := b.ListenPacket("udp4", netip.AddrPortFrom(b.IPv4(), 0).String())
	out, _ := a.Dial("udp4", in.LocalAddr().String()).(*net.UDPConn)
	raw, _ := out.SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_SEGMENT, size) })
	// The host sends nothing else, not even ARP.
	a.Run("ip", "neighbour", "add", b.IPv4().String(), "dev", "eth0", "lladdr", b.Run("cat", "/sys/class/net/eth0/address"))
	var batch []byte
	for i := range uint16(count) {
		batch = append(batch, bytes.Repeat(binary.BigEndian.AppendUint16(nil, i), size/2)...)
	}
	send := func(c lab.Conditions) (arrived []int, fates lab.Fates) {
		a.Link().Emulate(c)
		if _, err := out.Write(batch); err != nil {
			t.Fatal(err)
		}
		l.Wait("the batch", lab.Patience, func() bool {
			fates = a.Link().Fates()
			return fates.OnTime+fates.Late+fates.Lost+fates.Overflowed >= count
		})
		_ = in.SetDeadline(time.Now().Add(lab.Patience))
		for buffer := make([]byte, 2*size); len(arrived) < fates.OnTime+fates.Late; {
			n, _, err := in.ReadFrom(buffer)
			i := int(binary.BigEndian.Uint16(buffer))
			if err != nil || !bytes.Equal(buffer[:n], batch[i*size:][:size]) {
				t.Fatalf("after %v came %d bytes: %v; the fates were %+v", arrived, n, err, fates)
			}
			arrived = append(arrived, i)
		}
		return arrived, fates
	}

	lossy := lab.Conditions{Loss: 0.3, Seed: 1}
	first, _ := send(lossy)
	if again, _ := send(lossy); len(first) < count/2 || len(first) > count*9/10 || !slices.Equal(first, again) {
		t.Errorf("with the same seed, these arrived:\n%v\n%v", first, again)
	}
	if arrived, _ := send(lab.Conditions{Reorder: 0.3, ReorderBy: 300 * time.Millisecond}); len(arrived) != count || slices.IsSorted(arrived) {
		t.Errorf("reordered, these arrived: %v", arrived)
	}
	const frameBits = 8 * (size + 8 + 20 + 14)
	if _, fates := send(lab.Conditions{Rate: 100 * frameBits, Queue: 95 * time.Millisecond}); fates.OnTime < 10 || fates.OnTime > 15 {
		t.Errorf("with room for ten packets, the fates were %+v", fates)
	}
}
