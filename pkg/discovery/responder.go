package discovery

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/time/rate"
)

const (
	// recordTTL is in seconds, and that of libp2p's own responder.
	recordTTL = 3200
	// A node announces itself so many times, a second apart.
	announcements = 2
	// maxAnswers is how many questions are answered in a second, in each family.
	maxAnswers = 200
)

// Advertise answers questions about the service until stop is called. Port 5353 is open
// to the Internet and to the tunnel too, so whoever asks, the answer leaves only on the LANs.
func (m MDNS) Advertise(self peer.AddrInfo, interfaces []net.Interface) (stop func(), err error) {
	answer, err := m.answer(self).Pack()
	if err != nil {
		return nil, err
	}
	r := responder{service: m.name(), answer: answer}
	for _, i := range interfaces {
		addrs, _ := i.Addrs() // one that has gone has no neighbours
		r.lans = append(r.lans, lan{i, addrs})
	}
	var sockets []*mdnsSocket
	var serving sync.WaitGroup
	for _, group := range []*net.UDPAddr{groupIPv4, groupIPv6} {
		s, failure := joinGroup(group, interfaces)
		if err = errors.Join(err, failure); failure == nil {
			sockets = append(sockets, s)
			serving.Go(func() { r.serve(s) })
		}
	}
	if len(sockets) == 0 {
		return nil, err
	}
	return func() {
		for _, s := range sockets {
			_ = s.Close()
		}
		serving.Wait()
	}, nil
}

// answer returns the one message that a node sends.
func (m MDNS) answer(self peer.AddrInfo) *dns.Msg {
	label := strings.ToLower(rand.Text())
	instance, host := label+"."+m.name(), label+"."+mdnsDomain+"."
	header := func(name string, kind uint16) dns.RR_Header {
		return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: recordTTL}
	}
	text := &dns.TXT{Hdr: header(instance, dns.TypeTXT)}
	var address dns.RR // browsers ignore an answer that has none, and use none
	for _, addr := range self.Addrs {
		ip, err := manet.ToIP(addr)
		if err != nil {
			continue
		}
		text.Txt = append(text.Txt, addressPrefix+addr.String()+"/p2p/"+self.ID.String())
		if address = (&dns.AAAA{Hdr: header(host, dns.TypeAAAA), AAAA: ip}); ip.To4() != nil {
			address = &dns.A{Hdr: header(host, dns.TypeA), A: ip}
		}
	}
	answer := &dns.Msg{
		MsgHdr: dns.MsgHdr{Response: true, Authoritative: true}, Compress: true,
		Answer: []dns.RR{&dns.PTR{Hdr: header(m.name(), dns.TypePTR), Ptr: instance}},
		Extra:  []dns.RR{&dns.SRV{Hdr: header(instance, dns.TypeSRV), Port: unusedPort, Target: host}, text},
	}
	if address != nil {
		answer.Extra = append(answer.Extra, address)
	}
	return answer
}

type lan struct {
	net.Interface
	addrs []net.Addr
}

func (l lan) holds(from *net.UDPAddr) bool {
	if from.Zone != "" {
		return from.Zone == l.Name
	}
	return slices.ContainsFunc(l.addrs, func(addr net.Addr) bool {
		subnet, ok := addr.(*net.IPNet)
		return ok && subnet.Contains(from.IP)
	})
}

type responder struct {
	service string
	answer  []byte
	lans    []lan
}

// serve runs until s is closed.
func (r responder) serve(s *mdnsSocket) {
	limit, buffer := rate.NewLimiter(maxAnswers, maxAnswers), make([]byte, maxMDNSMessage)
	_ = s.SetReadDeadline(time.Now().Add(time.Second))
	for announced := 0; ; {
		n, from, err := s.ReadFromUDP(buffer)
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case errors.Is(err, os.ErrDeadlineExceeded):
			var next time.Time
			if announced++; announced < announcements {
				next = time.Now().Add(time.Second)
			}
			_ = s.SetReadDeadline(next)
			r.tellAll(s)
		case err == nil:
			if asked, directly := r.read(buffer[:n]); asked && limit.Allow() {
				r.reply(s, from, directly)
			}
		}
	}
}

// read reports whether a message asks for the service, and for an answer by unicast.
// A question for all services gets no answer, since the name is the token's.
func (r responder) read(message []byte) (asked, directly bool) {
	var query dns.Msg
	if query.Unpack(message) != nil || query.Response {
		return false, false
	}
	for _, q := range query.Question {
		if strings.EqualFold(q.Name, r.service) {
			return true, q.Qclass&answerDirectly != 0
		}
	}
	return false, false
}

// reply ignores failures, since whoever asks does so again.
func (r responder) reply(s *mdnsSocket, from *net.UDPAddr, directly bool) {
	to, onLAN := s.group, false
	if directly {
		to = from
	}
	for _, l := range r.lans {
		if l.holds(from) {
			onLAN = true
			_ = s.send(r.answer, &l.Interface, to)
		}
	}
	if !onLAN { // it may yet be a neighbour, with an address of another subnet
		r.tellAll(s)
	}
}

func (r responder) tellAll(s *mdnsSocket) {
	for _, l := range r.lans {
		_ = s.send(r.answer, &l.Interface, s.group)
	}
}
