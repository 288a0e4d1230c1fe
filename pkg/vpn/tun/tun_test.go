//go:build linux

package tun

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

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
func newPair(t *testing.T) (kernel, device *os.File, raw syscall.RawConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	kernel, device = os.NewFile(uintptr(fds[0]), "kernel"), os.NewFile(uintptr(fds[1]), "device")
	t.Cleanup(func() { kernel.Close(); device.Close() })
	if raw, err = device.SyscallConn(); err != nil {
		t.Fatal(err)
	}
	return kernel, device, raw
}

func TestSuperPacketsPassWholeWithoutAllocating(t *testing.T) {
	kernel, device, raw := newPair(t)
	served := make(chan error)
	go func() { served <- rawQueue{raw: raw}.Serve(&joiner{writer: newOffloadWriter(raw, true)}) }()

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
			kernel, _, raw := newPair(t)
			sink := new(recorder)
			r := &reader{sink: sink, frame: make([]byte, maxFrame), burst: burst{refused: refused}}
			defer r.burst.close()
			empty := func(fd uintptr) {
				for again := true; again && r.err == nil; {
					again = r.drain(fd)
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
				if err := raw.Control(empty); err != nil || !bytes.Equal(sink.got, want[:count]) {
					t.Fatalf("%d packets were read as %v: %v", count, sink.got, errors.Join(err, r.err))
				}
			})
			if used := r.burst.context != 0 && !r.burst.refused; allocations != 0 || used == refused {
				t.Errorf("%v allocations for each backlog; bursts in use: %v", allocations, used)
			}
		})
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
