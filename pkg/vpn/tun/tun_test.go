//go:build linux

package tun

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/poller"
	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

var flow = packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}

func TestErrorsNameTheFixOnOneLine(t *testing.T) {
	refused := os.NewSyscallError("ioctl", unix.EPERM)
	for _, test := range []struct {
		err, cloneErr error
		netAdmin      bool
		fix           string
	}{
		{&os.PathError{Err: unix.ENOENT}, unix.ENOENT, true, "modprobe tun"},
		{unix.EISDIR, unix.EISDIR, true, "modprobe tun"}, // what Docker makes of a volume that is not there
		{errors.Join(unix.EBUSY, errors.New("too")), nil, true, "--interface"},
		{refused, nil, false, "--cap-add NET_ADMIN"},
		{unix.EACCES, unix.EACCES, false, "--cap-add NET_ADMIN"},
		{unix.EPERM, unix.EPERM, true, "device plugin"},
		{unix.EACCES, unix.EACCES, true, "nodev"},
		{refused, nil, true, "rootless"},
	} {
		text := diagnose("edgevpn0", test.err, test.cloneErr, test.netAdmin).Error()
		if !strings.Contains(text, test.fix) || strings.Contains(text, "\n") || test.netAdmin && strings.Contains(text, "NET_ADMIN") {
			t.Errorf("%+v is explained as %q, want one line with that fix alone", test, text)
		}
	}
}

// joiner writes each super-packet that it reads back as segments.
type joiner struct {
	writer   Writer
	segments [packet.MaxRun][]byte
	packet   packet.Packet
}

func (j *joiner) Packet(p *packet.Packet) {
	i := 0
	for segment := range p.Segments(p.SegmentSize) {
		j.segments[i] = append(j.segments[i][:0], segment.Data...)
		j.packet.Parse(j.segments[i])
		if j.packet.Unsummed = true; !j.writer.Extend(&j.packet) {
			j.writer.Write(&j.packet)
		}
		i++
	}
}
func (*joiner) Unreadable() {}
func (j *joiner) Flush()    { j.writer.Flush() }

// newPair returns a socket pair. It stands in for the kernel and its device,
// since it too keeps frames apart.
func newPair(t *testing.T) (kernel *os.File, device *poller.File) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	kernel, device = os.NewFile(uintptr(fds[0]), "kernel"), poller.NewFile(fds[1])
	t.Cleanup(func() { kernel.Close(); device.Close() })
	return kernel, device
}

func TestSuperPacketsPassWholeWithoutAllocating(t *testing.T) {
	kernel, device := newPair(t)
	workers, err := poller.New()
	if err != nil {
		t.Fatal(err)
	}
	defer workers.Close()
	writer := newOffloadWriter(device, true, func() bool { return true })
	served := make(chan error)
	go func() { served <- rawQueue{poller: workers, file: device}.Serve(&joiner{writer: writer}) }()

	var p packet.Packet
	p.Parse(flow.TCP(0, 0, packettest.ACK, nil, bytes.Repeat([]byte("payload"), 5000)))
	p.Unsummed, p.SegmentSize = true, 1360
	header := virtioHeader(&p)
	frame, back := slices.Concat(header[:], p.Data), make([]byte, maxFrame)
	allocations := testing.AllocsPerRun(100, func() {
		_, err := kernel.Write(frame)
		n, _ := kernel.Read(back)
		var q packet.Packet
		if err != nil || !parseFrame(&q, back[:n]) || q.SegmentSize != p.SegmentSize {
			t.Fatalf("%d bytes came back as %d in segments of %d: %v", len(frame), n, q.SegmentSize, err)
		}
		if q.FillChecksums(); !bytes.Equal(q.Data, p.Data) {
			t.Fatal("the packet came back changed")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for each super-packet", allocations)
	}
	device.Close()
	<-served
}

// Two connections take turns with runs of 40,000 bytes, and then the first sends its FIN.
func TestRunsOfAConnectionAreWrittenAsOneWhereTheHostTakesThat(t *testing.T) {
	const size, headers, fin = 40_000, 40, 0x01
	other := packettest.Flow{From: netip.MustParseAddr("10.1.0.3"), To: flow.To}
	type write struct {
		from              byte // the last of the address
		sequence, payload int
	}
	singly := []write{{1, 0, size}, {3, 0, size}, {1, size, size}, {3, size, size}, {1, 2 * size, 0}}
	for name, test := range map[string]struct {
		takesBig   bool
		sendBuffer int // which bounds a write
		want       []write
	}{
		"whole":     {true, 200_000, []write{{1, 0, 2 * size}, {1, 2 * size, 0}, {3, 0, 2 * size}}},
		"not taken": {false, 200_000, singly},
		"refused":   {true, 35_000, []write{singly[0], singly[2], singly[4], singly[1], singly[3]}},
	} {
		t.Run(name, func(t *testing.T) {
			kernel, device := newPair(t)
			var got []write
			w := newOffloadWriter(device, true, func() bool { return test.takesBig })
			writev, frame := w.writev, make([]byte, 2*maxFrame)
			w.writev = func(fd uintptr) {
				if err := unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, test.sendBuffer); err != nil {
					t.Fatal(err)
				}
				if writev(fd); w.errno != 0 {
					return
				}
				n, err := kernel.Read(frame)
				if err != nil {
					t.Fatal(err)
				}
				data := frame[virtioSize:n]
				next := write{data[15], int(binary.BigEndian.Uint32(data[24:])), len(data) - headers}
				if stated := int(binary.BigEndian.Uint16(data[2:])); stated != statedLength(len(data)) || !bytes.Equal(data[headers:], streamAt(next.sequence, next.payload)) {
					t.Errorf("%+v states a length of %d, or has the wrong payload", next, stated)
				}
				got = append(got, next)
			}
			for _, x := range singly {
				var p packet.Packet
				flags, segmentSize := byte(packettest.ACK), 1000
				if x.payload == 0 {
					flags, segmentSize = flags|fin, 0
				}
				p.Parse(map[byte]packettest.Flow{1: flow, 3: other}[x.from].TCP(0, uint32(x.sequence), flags, nil, streamAt(x.sequence, x.payload)))
				p.Unsummed, p.SegmentSize = true, segmentSize
				w.Write(&p)
			}
			if failed := w.Flush(); failed != 0 || !slices.Equal(got, test.want) {
				t.Errorf("%d writes failed, and the host got %v, want %v", failed, got, test.want)
			}
		})
	}
}

// statedLength is what an IPv4 header says of a packet's size.
func statedLength(size int) int {
	if size > 0xffff {
		return 0
	}
	return size
}

// streamAt returns a part of a stream in which a misplaced piece shows.
func streamAt(offset, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte((offset + i) % 251)
	}
	return data
}

// recorder keeps the first byte of each payload.
type recorder struct{ got []byte }

func (r *recorder) Packet(p *packet.Packet) { r.got = append(r.got, p.Data[p.Payload]) }
func (*recorder) Unreadable()               {}
func (*recorder) Flush()                    {}

func TestBacklogIsReadInOrderWithoutAllocating(t *testing.T) {
	const backlog = readBatch + streak + burstSize/2
	var frames [][]byte
	var want []byte
	for i := range byte(backlog) {
		frames, want = append(frames, slices.Concat(make([]byte, virtioSize), flow.UDP(0, []byte{i}))), append(want, i)
	}
	for name, refused := range map[string]bool{"in bursts": false, "one by one": true} {
		t.Run(name, func(t *testing.T) {
			kernel, device := newPair(t)
			sink := new(recorder)
			r := &reader{sink: sink, frame: make([]byte, maxFrame), burst: burst{refused: refused}}
			defer r.burst.close()
			var failure error
			empty := func(fd uintptr) {
				for load := poller.Backlog; load == poller.Backlog; {
					load, failure = r.drain(fd)
				}
			}
			count := 0
			allocations := testing.AllocsPerRun(backlog-1, func() {
				count++
				sink.got = sink.got[:0]
				for _, frame := range frames[:count] {
					if _, err := kernel.Write(frame); err != nil {
						t.Fatal(err)
					}
				}
				if err := device.Control(empty); err != nil || failure != nil || !bytes.Equal(sink.got, want[:count]) {
					t.Fatalf("%d packets were read as %v: %v", count, sink.got, errors.Join(err, failure))
				}
			})
			if used := r.burst.context != 0 && !r.burst.refused; allocations != 0 || used == refused {
				t.Errorf("%v allocations for each backlog; bursts in use: %v", allocations, used)
			}
		})
	}
}

func TestOnlyAFloodMakesTheReaderPause(t *testing.T) {
	var f flood
	now := time.Now()
	arrive := func(count int, interval time.Duration) {
		for range count {
			now = now.Add(interval)
			f.note(func() time.Time { return now })
		}
	}
	if arrive(1000, 50*time.Microsecond); f.goesOn(false) {
		t.Error("20,000 packets a second are taken for a flood")
	}
	if arrive(1000, 5*time.Microsecond); !f.goesOn(false) {
		t.Error("200,000 packets a second are not taken for a flood")
	}
	if arrive(1, 0); f.goesOn(true) {
		t.Error("a pause that brought one packet is followed by another")
	}
}

func FuzzFrame(f *testing.F) {
	for _, data := range [][]byte{flow.UDP(0, []byte("payload")), flow.TCP(0, 0, packettest.ACK, nil, []byte("payload"))} {
		var p packet.Packet
		p.Parse(data)
		p.Unsummed, p.SegmentSize = true, 3
		header := virtioHeader(&p)
		f.Add(slices.Concat(header[:], data))
		f.Add(slices.Concat([]byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, 0, 0, 0, 0, 0, 0, 0, 0, 0}, data)) // a checksum over the IP version
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var first, second packet.Packet
		if !parseFrame(&first, slices.Clone(frame)) {
			return
		}
		header := virtioHeader(&first)
		if !parseFrame(&second, slices.Concat(header[:], first.Data)) || second.Unsummed != first.Unsummed || second.SegmentSize != first.SegmentSize {
			t.Errorf("%+v reads back as %+v", first, second)
		}
	})
}
