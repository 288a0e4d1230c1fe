package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestBundlesStandForTheirSegmentsAndJoinUpAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 200 {
		flow, size, room := flows[round%2], 1+random.IntN(1400), 2900+random.IntN(6000)
		payload := make([]byte, min(size+1+random.IntN(size*(MaxRun-1)), 60000))
		for i := range payload {
			payload[i] = byte(random.Uint32())
		}
		whole := flow.TCP(0, 0, tcpACK|tcpPSH, nil, payload)
		var want, got [][]byte
		collect := func(into *[][]byte, p *Packet) {
			for segment := range p.Segments(size) {
				segment.FillChecksums()
				*into = append(*into, slices.Clone(segment.Data))
			}
		}
		collect(&want, unsummed(t, whole))

		var run Run
		super := unsummed(t, whole)
		super.SegmentSize = size
		for piece := range super.Bundles(super.SegmentsWithin(room)) {
			received := unsummed(t, piece.AsBundle())
			if len(piece.Data) > room || piece.SegmentSize > 0 && (!received.ReadBundle() || received.SegmentSize != size) {
				t.Fatalf("round %d: %d bytes, with room for %d, read as segments of %d", round, len(piece.Data), room, received.SegmentSize)
			}
			collect(&got, unsummed(t, received.Data))
			if run.Empty() {
				run.Start(received)
			} else if !run.Extend(received) {
				t.Fatalf("round %d: a piece does not join", round)
			}
		}
		head, parts := run.Finish()
		joined := slices.Concat(parts...)
		FinishChecksum(joined[head.Transport:], head.ChecksumOffset())
		if !bytes.Equal(joined, whole) || head.SegmentSize != size || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("round %d: segments of %d in bundles of %d bytes came out as something else", round, size, room)
		}
	}
}

// bundleOf returns what a peer could send as a bundle.
func bundleOf(t *testing.T, data []byte, size int) (p *Packet, ok bool) {
	p = unsummed(t, data)
	binary.BigEndian.PutUint16(p.Data[p.Transport+p.ChecksumOffset():], uint16(size))
	return p, p.ReadBundle()
}

func TestOnlyBoundedTCPDataIsABundle(t *testing.T) {
	payload := make([]byte, 10*MaxRun)
	data := flows[0].TCP(0, 0, tcpACK, nil, payload)
	for size, want := range map[int]bool{0: false, 9: false, 10: true, len(payload) - 1: true, len(payload): false} {
		if _, ok := bundleOf(t, data, size); ok != want {
			t.Errorf("with segments of %d: %v", size, ok)
		}
	}
	for _, other := range [][]byte{flows[0].UDP(0, payload), flows[0].TCP(0, 0, tcpSYN, nil, payload)} {
		if _, ok := bundleOf(t, other, 100); ok {
			t.Errorf("took % x", other[:40])
		}
	}
}

func TestARunKeepsToOneSegmentSize(t *testing.T) {
	for name, tc := range map[string]struct {
		first, size, next, nextSize int
		joins                       bool
	}{
		"alike":                 {200, 100, 300, 100, true},
		"other segments":        {200, 100, 200, 50, false},
		"after a short segment": {250, 100, 200, 100, false},
		"too many":              {4000, 100, 2500, 100, false},
	} {
		first, _ := bundleOf(t, flows[0].TCP(0, 0, tcpACK, nil, make([]byte, tc.first)), tc.size)
		next, _ := bundleOf(t, flows[0].TCP(0, uint32(tc.first), tcpACK, nil, make([]byte, tc.next)), tc.nextSize)
		var run Run
		if run.Start(first); run.Extend(next) != tc.joins {
			t.Errorf("%s: joined is %v", name, !tc.joins)
		}
	}
}
