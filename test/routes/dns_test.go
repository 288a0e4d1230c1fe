package routes

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/lab"
)

// serveDNS answers every question with one address, over UDP and TCP. The answer
// about a name that starts with "long" does not fit a datagram.
func serveDNS(h *lab.Host, answer netip.Addr) {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: answer.AsSlice()}}
			if strings.HasPrefix(q.Name, "long") {
				for i := range byte(100) {
					reply.Answer = append(reply.Answer, &dns.A{Hdr: *reply.Answer[0].Header(), A: net.IP{10, 0, 0, i}})
				}
			}
		}
		if query.IsEdns0() != nil {
			reply.SetEdns0(dns.MinMsgSize, false)
		}
		if w.RemoteAddr().Network() == "udp" {
			reply.Truncate(dns.MinMsgSize)
		}
		_ = w.WriteMsg(reply)
	})
	packets, streams := h.ListenPacket("udp", ":53"), h.Listen("tcp", ":53")
	go func() { _ = (&dns.Server{PacketConn: packets, Handler: handler}).ActivateAndServe() }()
	go func() { _ = (&dns.Server{Listener: streams, Handler: handler}).ActivateAndServe() }()
}

// ask returns what a server says of a name, or the zero address.
func ask(h *lab.Host, network string, server netip.Addr) netip.Addr {
	return askAbout(h, &dns.Client{Net: network, Timeout: silence}, server, "example.test.")
}

// askByInterface names the interface to send by, as systemd-resolved does.
func askByInterface(h *lab.Host, name string, server netip.Addr) netip.Addr {
	return askAbout(h, &dns.Client{Timeout: silence, Dialer: &net.Dialer{Control: func(_, _ string, socket syscall.RawConn) error {
		i, err := net.InterfaceByName(name)
		if err != nil {
			return err
		}
		index := string(binary.BigEndian.AppendUint32(nil, uint32(i.Index)))
		return errors.Join(socket.Control(func(fd uintptr) { err = unix.SetsockoptString(int(fd), unix.IPPROTO_IP, unix.IP_UNICAST_IF, index) }), err)
	}}}, server, "example.test.")
}

func askAbout(h *lab.Host, client *dns.Client, server netip.Addr, name string) (answer netip.Addr) {
	_ = h.Do(func() error {
		reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), netip.AddrPortFrom(server, 53).String())
		if err == nil && len(reply.Answer) > 0 {
			answer, _ = netip.ParseAddr(dns.Field(reply.Answer[0], 1))
		}
		return err
	})
	return answer
}
