package server

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"testing"

	"github.com/miekg/dns"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// counter answers "N." with N addresses, and admits only 127.0.0.1.
type counter struct{}

func (counter) Admits(client netip.Addr) bool { return client == netip.MustParseAddr("127.0.0.1") }

func (counter) Answer(_ context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	name, answer := query.Question[0].Name, new(dns.Msg)
	count, _ := strconv.Atoi(name[:len(name)-1])
	for i := range count {
		answer.Answer = append(answer.Answer, &dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(10, 0, 0, byte(i))})
	}
	return answer
}

func start(t *testing.T) string {
	s, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"), counter{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s.Address().String()
}

func TestAnswersFitWhatTheClientTakes(t *testing.T) {
	address := start(t)
	for _, c := range []struct {
		network string
		edns    uint16
		records int
		cut     bool
	}{
		{"udp", 0, 20, false}, {"udp", 0, 50, true}, {"udp", 100, 20, false},
		{"udp", 4096, 50, false}, {"udp", 600, 50, true}, {"udp", 4096, 100, true},
		{"tcp", 0, 200, false}, {"tcp", 512, 200, false},
	} {
		query := new(dns.Msg).SetQuestion(strconv.Itoa(c.records)+".", dns.TypeA)
		if c.edns > 0 {
			query.SetEdns0(c.edns, true)
		}
		answer, _, err := (&dns.Client{Net: c.network}).Exchange(query, address)
		if err != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		opt := answer.IsEdns0()
		if answer.Truncated != c.cut || (len(answer.Answer) < c.records) != c.cut || (opt != nil && opt.Do()) != (c.edns > 0) {
			t.Errorf("%+v: truncated %v, %d records, OPT %v", c, answer.Truncated, len(answer.Answer), opt)
		}
	}
}

func TestWhatIsNotAPlainQueryIsRefused(t *testing.T) {
	address := start(t)
	for want, spoil := range map[int]func(*dns.Msg){
		dns.RcodeBadVers:        func(m *dns.Msg) { m.SetEdns0(1232, false).IsEdns0().SetVersion(1) },
		dns.RcodeNotImplemented: func(m *dns.Msg) { m.Opcode = dns.OpcodeNotify },
		dns.RcodeRefused:        func(m *dns.Msg) { m.Question[0].Qclass = dns.ClassCHAOS },
		dns.RcodeFormatError:    func(m *dns.Msg) { m.Question = nil },
	} {
		query := new(dns.Msg).SetQuestion("1.", dns.TypeA)
		spoil(query)
		if answer, err := dns.Exchange(query, address); err != nil || answer.Rcode != want || len(answer.Answer) > 0 {
			t.Errorf("want %s, got %v, %v", dns.RcodeToString[want], answer, err)
		}
	}
}

func TestStrangersGetNothing(t *testing.T) {
	address, stranger := start(t), net.IPv4(127, 0, 0, 2)
	query := new(dns.Msg).SetQuestion("1.", dns.TypeA)
	answer, _, err := (&dns.Client{Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: stranger}}}).Exchange(query, address)
	if err != nil || answer.Rcode != dns.RcodeRefused || answer.Len() > query.Len() {
		t.Errorf("over UDP: %v, %v", answer, err)
	}
	answer, _, err = (&dns.Client{Net: "tcp", Dialer: &net.Dialer{LocalAddr: &net.TCPAddr{IP: stranger}}}).Exchange(query, address)
	if err == nil {
		t.Errorf("over TCP: %v", answer)
	}
}

func TestATakenAddressIsAnError(t *testing.T) {
	if s, err := Listen(netip.MustParseAddrPort(start(t)), counter{}); err == nil {
		t.Error("two servers share an address", s.Close())
	}
}
