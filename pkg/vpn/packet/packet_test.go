package packet

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

var flows = []packettest.Flow{
	{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")},
	{From: netip.MustParseAddr("fd00::1"), To: netip.MustParseAddr("fd00::2")},
}

func unsummed(t *testing.T, data []byte) *Packet {
	t.Helper()
	var p Packet
	if !p.Parse(slices.Clone(data)) || p.Protocol == 0 {
		t.Fatalf("cannot parse % x", data)
	}
	p.Unsummed = true
	return &p
}

func TestSegmentsMatchPlainPacketsAndJoinUpAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		flow, isTCP := flows[round%2], round%4 < 2
		size, sequence := 1+random.IntN(1400), random.Uint32()
		payload := make([]byte, min(size+1+random.IntN(size*(MaxRun-1)), 60000))
		for i := range payload {
			payload[i] = byte(random.Uint32())
		}
		build := func(i int, piece []byte, last bool) []byte {
			if !isTCP {
				return flow.UDP(uint16(i), piece)
			}
			flags := byte(tcpACK)
			if last {
				flags |= tcpPSH
			}
			return flow.TCP(uint16(i), sequence+uint32(i*size), flags, []byte{1, 1, 1, 1}, piece)
		}
		whole, pieces := build(0, payload, true), slices.Collect(slices.Chunk(payload, size))

		var run Run
		i := 0
		for segment := range unsummed(t, whole).Segments(size) {
			if received := unsummed(t, segment.Data); i == 0 {
				run.Start(received)
			} else if !run.Extend(received) {
				t.Fatalf("round %d: segment %d does not join", round, i)
			}
			segment.FillChecksums()
			if want := build(i, pieces[i], i == len(pieces)-1); !bytes.Equal(segment.Data, want) {
				t.Fatalf("round %d: segment %d is\n% x, want\n% x", round, i, segment.Data, want)
			}
			i++
		}
		head, parts := run.Finish()
		joined := slices.Concat(parts...)
		FinishChecksum(joined[head.Transport:], head.ChecksumOffset()) // as the kernel would
		if !bytes.Equal(joined, whole) || head.SegmentSize != size {
			t.Fatalf("round %d: %d segments of %d joined into something else", round, i, size)
		}
	}
}

// Only a run's first packet is checked against the sender's addresses, so no
// packet that differs in more than its ID and checksums may join.
func TestRunRefusesEveryOtherHeader(t *testing.T) {
	payload := make([]byte, 100)
	for _, flow := range flows {
		first, next := flow.TCP(0, 0, tcpACK, nil, payload), flow.TCP(1, 100, tcpACK, nil, payload)
		transport := unsummed(t, first).Transport
		free := []int{transport + 16, transport + 17}
		if flow.From.Is4() {
			free = append(free, 4, 5, 10, 11)
		}
		for at := range transport + tcpHeaderSize {
			var run Run
			var p Packet
			run.Start(unsummed(t, first))
			changed := slices.Clone(next)
			changed[at] ^= 1
			ok := p.Parse(changed)
			p.Unsummed = p.Protocol != 0
			if joined := ok && run.Extend(&p); joined != slices.Contains(free, at) {
				t.Errorf("from %v with byte %d changed: joined is %v", flow.From, at, joined)
			}
		}
	}
}

func TestClampMSS(t *testing.T) {
	for _, flow := range flows {
		syn := func(mss int) []byte {
			return flow.TCP(0, 0, tcpSYN, []byte{1, 3, 3, 7, 2, 4, byte(mss >> 8), byte(mss)}, nil)
		}
		headers := unsummed(t, syn(0)).Transport + tcpHeaderSize
		for offered, want := range map[int]int{1360: 1000 - headers, 500: 500} {
			var p Packet
			p.Parse(syn(offered))
			p.ClampMSS(1000)
			p.FillChecksums()
			if !bytes.Equal(p.Data, syn(want)) {
				t.Errorf("an offer of %d became % x, want %d", offered, p.Data, want)
			}
		}
	}
}

func TestClampMSSLeavesAChecksumAsRightOrWrongAsItWas(t *testing.T) {
	for _, flow := range flows {
		for _, at := range []int{0, 1} { // the option may start on an odd byte
			for _, damage := range []byte{0, 1} {
				syn := func(mss int) []byte {
					data := flow.TCP(0, 0, tcpSYN, slices.Insert([]byte{1, 1, 1, 1}, at, 2, 4, byte(mss>>8), byte(mss)), []byte("data"))
					data[len(data)-1] ^= damage
					return data
				}
				var p Packet
				p.Parse(syn(1360))
				p.ClampMSS(1000)
				if want := syn(1000 - p.Transport - tcpHeaderSize); p.Unsummed || !bytes.Equal(p.Data, want) {
					t.Errorf("Unsummed is %v for\n% x, want\n% x", p.Unsummed, p.Data, want)
				}
			}
		}
	}
}

func FuzzPacket(f *testing.F) {
	for _, flow := range flows {
		f.Add(flow.TCP(0, 0, tcpSYN, []byte{2, 4, 5, 0}, []byte("payload")), uint8(2))
		f.Add(flow.UDP(0, []byte("payload")), uint8(2))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var p Packet
		if !p.Parse(slices.Clone(data)) {
			return
		}
		p.Addresses()
		if p.Protocol == 0 {
			return
		}
		if p.IsSYN() {
			p.ClampMSS(600)
		}
		var run Run
		var payload []byte
		for segment := range p.Segments(int(size) + 1) {
			received := unsummed(t, segment.Data)
			payload = append(payload, received.Data[received.Payload:]...)
			if !run.Extend(received) {
				run.Start(received)
			}
			segment.FillChecksums()
		}
		run.Finish()
		if !bytes.Equal(payload, data[p.Payload:]) {
			t.Errorf("the segments hold % x", payload)
		}
	})
}

func TestOnlySoundChecksumsAreVerified(t *testing.T) {
	for _, flow := range flows {
		for _, data := range [][]byte{flow.UDP(1, []byte("odd")), flow.TCP(1, 1, packettest.ACK, nil, []byte("text"))} {
			for _, damaged := range []bool{false, true} {
				if damaged {
					data[len(data)-1] ^= 1
				}
				var p Packet
				p.Parse(data)
				if p.VerifyChecksums(); p.Unsummed == damaged {
					t.Errorf("damaged: %v, and verified: %v, in %x", damaged, p.Unsummed, data)
				}
			}
		}
	}
}
