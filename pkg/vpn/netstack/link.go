package netstack

import (
	"context"
	"net"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/tun"
)

const (
	// queueLength is how many packets wait for the tunnel. It holds a whole TCP window.
	queueLength = 4096
	// readBatch is the most packets between two calls of Sink.Flush.
	readBatch = 128
	// maxSuperPacket leaves room for each segment's headers and sealing in one UDP train.
	maxSuperPacket = 59000
)

// link is the stack's interface. TCP gives it super-packets, with no checksum.
type link struct{ *channel.Endpoint }

func newLink(mtu int) link {
	l := link{channel.New(queueLength, uint32(mtu), "")}
	l.SupportedGSOKind = stack.HostGSOSupported
	return l
}

// GSOMaxSize implements stack.GSOEndpoint.
func (link) GSOMaxSize() uint32 { return maxSuperPacket }

// Serve implements tun.Queue.
func (s *Stack) Serve(sink tun.Sink) error {
	var (
		p    packet.Packet
		data []byte
	)
	for {
		sent := s.link.ReadContext(context.Background())
		if sent == nil {
			return net.ErrClosed
		}
		for count := 1; sent != nil; count++ {
			data = appendPacket(data[:0], sent)
			offload := sent.GSOOptions
			sent.DecRef()
			if sent = nil; p.Parse(data) {
				describe(&p, offload)
				sink.Packet(&p)
			} else {
				sink.Unreadable()
			}
			if count < readBatch {
				sent = s.link.Read()
			}
		}
		sink.Flush()
	}
}

// appendPacket copies, since the tunnel writes over a packet, and TCP keeps its payload to send again.
func appendPacket(data []byte, sent *stack.PacketBuffer) []byte {
	views, skip := sent.AsViewList()
	for v := views.Front(); v != nil; v = v.Next() {
		unused := min(skip, v.Size())
		data, skip = append(data, v.AsSlice()[unused:]...), skip-unused
	}
	return data
}

// describe notes in p what the stack has left to its interface.
func describe(p *packet.Packet, offload stack.GSO) {
	p.Unsummed = offload.NeedsCsum && p.Protocol == packet.TCP
	if size := int(offload.MSS); p.Unsummed && len(p.Data)-p.Payload > size {
		p.SegmentSize = size
	}
}

// NewWriter implements tun.Stack.
func (s *Stack) NewWriter() tun.Writer { return &writer{stack: s} }

// writer gives the stack each run of TCP segments as one.
type writer struct {
	stack *Stack
	run   packet.Run
}

func (w *writer) Extend(p *packet.Packet) bool { return p.Protocol == packet.TCP && w.run.Extend(p) }

func (w *writer) Write(p *packet.Packet) {
	if w.Flush(); p.Unsummed {
		w.run.Start(p)
	} else {
		w.stack.deliver(p, buffer.MakeWithData(p.Data))
	}
}

func (w *writer) Flush() (failed int) {
	if !w.run.Empty() {
		head, pieces := w.run.Finish()
		w.stack.deliver(head, gather(head.Payload, pieces))
	}
	return 0
}

// gather copies a run. Its headers get memory of their own, since the stack
// copies all that lies beside a header whenever it reads one that is shared.
func gather(headerSize int, pieces [][]byte) buffer.Buffer {
	whole, size := buffer.MakeWithData(pieces[0][:headerSize]), 0
	pieces[0] = pieces[0][headerSize:]
	for _, piece := range pieces {
		size += len(piece)
	}
	if size > 0 {
		view := buffer.NewViewSize(size)
		room := view.AsSlice()
		for _, piece := range pieces {
			room = room[copy(room, piece):]
		}
		payload := buffer.MakeWithView(view)
		whole.Merge(&payload)
	}
	return whole
}

// deliver goes past the link, which can vouch only for every packet's checksums or for none.
// Those that were filled in elsewhere may show damage, and are checked.
func (s *Stack) deliver(head *packet.Packet, data buffer.Buffer) {
	received := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: data})
	defer received.DecRef()
	received.RXChecksumValidated = head.Unsummed
	if head.Is4() {
		s.ipv4.HandlePacket(received)
	} else {
		s.ipv6.HandlePacket(received)
	}
}
