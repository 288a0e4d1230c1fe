package server

import (
	"net"
	"slices"

	"github.com/miekg/dns"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/mudler/edgevpn/internal/platform"
)

const (
	batchSize     = 32
	controlSize   = 64 // fits the packet information of either family
	receiveBuffer = 1 << 20
)

// batchConn moves several datagrams in a call.
type batchConn interface {
	ReadBatch(messages []ipv4.Message, flags int) (int, error)
	WriteBatch(messages []ipv4.Message, flags int) (int, error)
}

// oneByOne is the batchConn of systems other than Linux. Package ipv4 has no batches on Windows, and on
// macOS an answer with packet information unbinds the socket. So the system chooses the source there.
type oneByOne struct{ *net.UDPConn }

func (c oneByOne) ReadBatch(messages []ipv4.Message, _ int) (_ int, err error) {
	m := &messages[0]
	if m.N, m.Addr, err = c.ReadFrom(m.Buffers[0]); err != nil {
		return 0, err
	}
	return 1, nil
}

func (c oneByOne) WriteBatch(messages []ipv4.Message, _ int) (int, error) {
	if _, err := c.WriteTo(messages[0].Buffers[0], messages[0].Addr); err != nil {
		return 0, err
	}
	return 1, nil
}

// tunePackets makes room for bursts. A socket on all addresses also has to
// learn which was asked, because the answer must come from that one.
func (s *Server) tunePackets(system platform.System) error {
	s.batches = oneByOne{s.packets}
	if err := s.packets.SetReadBuffer(receiveBuffer); err != nil || system != platform.Linux {
		return err
	}
	s.batches = ipv4.NewPacketConn(s.packets) // they work for either family
	if !s.address.Addr().IsUnspecified() {
		return nil
	}
	if s.address.Addr().Is4() {
		return ipv4.NewPacketConn(s.packets).SetControlMessage(ipv4.FlagDst, true)
	}
	return ipv6.NewPacketConn(s.packets).SetControlMessage(ipv6.FlagDst, true)
}

// servePackets takes a batch of queries from read to write, until the server closes.
func (s *Server) servePackets() {
	in, out := make([]ipv4.Message, batchSize), make([]ipv4.Message, batchSize)
	room := make([][]byte, batchSize)
	for i := range in {
		in[i].Buffers, out[i].Buffers = [][]byte{make([]byte, dns.DefaultMsgSize)}, make([][]byte, 1)
		room[i] = make([]byte, dns.DefaultMsgSize)
		if s.address.Addr().IsUnspecified() {
			in[i].OOB = make([]byte, controlSize)
		}
	}
	x := exchange{Server: s}
	for s.ctx.Err() == nil {
		received, err := s.batches.ReadBatch(in, 0)
		if err != nil {
			continue
		}
		s.messages.Add(uint64(received))
		answers := 0
		for i := range received {
			wire, control := in[i].Buffers[0][:in[i].N], s.source(in[i].OOB[:in[i].NN])
			if isUpdate(wire) {
				s.updateLater(slices.Clone(wire), slices.Clone(control), in[i].Addr)
			} else if answer := x.respond(wire, room[i]); answer != nil {
				out[answers].Buffers[0], out[answers].OOB, out[answers].Addr = answer, control, in[i].Addr
				answers++
			}
		}
		for rest := out[:answers]; len(rest) > 0; {
			sent, _ := s.batches.WriteBatch(rest, 0)
			rest = rest[max(sent, 1):] // one that cannot be sent is lost, like any datagram
		}
	}
}

func isUpdate(wire []byte) bool { return len(wire) >= headerSize && opcode(wire) == dns.OpcodeUpdate }

// updateLater keeps queries from waiting for the disk.
func (s *Server) updateLater(wire, control []byte, from net.Addr) {
	client, _ := from.(*net.UDPAddr)
	select {
	case s.updates <- struct{}{}:
	default:
		return
	}
	s.done.Go(func() {
		defer func() { <-s.updates }()
		x := exchange{Server: s}
		if answer := x.respond(wire, nil); answer != nil {
			_, _, _ = s.packets.WriteMsgUDP(answer, control, client) // the client asks again
		}
	})
}
