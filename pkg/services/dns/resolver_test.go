package dns

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns/server"
)

func addresses(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

func sampleDirectory() *Directory {
	return &Directory{Directory: types.Directory{
		Suffixes: []string{protocol.Domain, "mesh.example"},
		Subnets:  []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24"), netip.MustParsePrefix("fd01::/48")},
		Hosts: []Host{
			{Name: "a", ID: "A", Addresses: addresses("10.1.0.1", "fd01::1")},
			{Name: "b", ID: "B", Addresses: addresses("10.2.0.2", "198.51.100.1")},
		},
		Names: []Name{
			{Name: "a.edgevpn.internal", Records: Records{"TXT": `"hello"`, "A": "10.9.9.9"}},
			{Name: "*.apps.edgevpn.internal", Records: Records{"A": "10.1.0.7"}},
			{Name: "db.apps.edgevpn.internal", Records: Records{"AAAA": "fd01::8", "A": "broken"}},
			{Name: "wiki.edgevpn.internal", Records: Records{"CNAME": "a.edgevpn.internal."}},
			{Name: "dangling.edgevpn.internal", Records: Records{"CNAME": "gone.edgevpn.internal."}},
			{Name: "out.edgevpn.internal", Records: Records{"CNAME": "www.example."}},
			{Name: "loop.edgevpn.internal", Records: Records{"CNAME": "loop.edgevpn.internal."}},
			{Name: "bank.example", Records: Records{"A": "10.1.0.66"}},
			{Name: "*.test.example", Records: Records{"A": "10.1.0.66"}},
			{Name: "git.corp.test.example", Records: Records{"A": "10.1.0.9"}},
			{Name: "*.ci.corp.test.example", Records: Records{"A": "10.1.0.10"}},
		},
	}}
}

// world is an upstream that has one address for every name, and more TXT
// records than fit in a datagram.
type world string

func (world) Admits(netip.Addr) bool { return true }

func (w world) Answer(_ context.Context, _ netip.Addr, query *dns.Msg) *dns.Msg {
	q, answer := query.Question[0], new(dns.Msg)
	answer.Answer = []dns.RR{named(addressRecord(netip.MustParseAddr(string(w))), q.Name)}
	for range 10 {
		if q.Qtype == dns.TypeTXT {
			answer.Answer = append(answer.Answer, named(&dns.TXT{Hdr: header(dns.TypeTXT), Txt: []string{strings.Repeat("x", 200)}}, q.Name))
		}
	}
	return answer
}

func (w world) start(t *testing.T) []netip.AddrPort {
	s, err := server.Listen(netip.MustParseAddrPort("127.0.0.1:0"), w)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return []netip.AddrPort{s.Address()}
}

// serve starts a resolver that knows nothing of the machine's own.
func serve(t testing.TB, source Source, c Config) *Resolver {
	c.Listen, c.ResolvConf = netip.MustParseAddrPort("127.0.0.1:0"), t.TempDir()+"/none"
	r, err := Serve(source, c, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// ask sums up the answer to "NAME TYPE": its code, its data, and "SOA" if it
// says how long an absence holds.
func ask(t *testing.T, r *Resolver, question string) string {
	t.Helper()
	name, kind, _ := strings.Cut(question, " ")
	if a, err := netip.ParseAddr(name); err == nil {
		name = reverseName(a)
	}
	answer, _, err := (&dns.Client{Net: "tcp"}).Exchange(new(dns.Msg).SetQuestion(name+".", dns.StringToType[kind]), r.Address().String())
	if err != nil {
		t.Fatalf("%s: %v", question, err)
	}
	words := []string{dns.RcodeToString[answer.Rcode]}
	for _, rr := range answer.Answer {
		words = append(words, dns.Field(rr, 1))
	}
	if len(answer.Ns) > 0 {
		words = append(words, "SOA")
	}
	return strings.Join(words, " ")
}

func expect(t *testing.T, r *Resolver, answers map[string]string) {
	t.Helper()
	for question, want := range answers {
		if got := ask(t, r, question); got != want {
			t.Errorf("%s: got %q, want %q", question, got, want)
		}
	}
}

func TestAnswers(t *testing.T) {
	const forwarded = "NOERROR 192.0.2.1"
	r := serve(t, NewFeed(sampleDirectory()), Config{Forward: true, Upstreams: world("192.0.2.1").start(t), Allow: []string{"corp.test.example"}})
	expect(t, r, map[string]string{
		"a.edgevpn.internal A":    "NOERROR 10.1.0.1",
		"A.EdgeVPN.Internal AAAA": "NOERROR fd01::1",
		"a.mesh.example A":        "NOERROR 10.1.0.1",
		"a.edgevpn.internal TXT":  "NOERROR hello",
		"a.edgevpn.internal ANY":  "NOERROR 10.1.0.1 fd01::1 hello",
		"a.edgevpn.internal MX":   "NOERROR SOA",
		"edgevpn.internal A":      "NOERROR SOA",
		"edgevpn.internal SOA":    "NOERROR edgevpn.internal.",
		"edgevpn.internal AXFR":   "REFUSED",

		"xa.edgevpn.internal A":           "NXDOMAIN SOA",
		"x.a.edgevpn.internal A":          "NXDOMAIN SOA",
		`x\.apps.edgevpn.internal A`:      "NXDOMAIN SOA",
		"a.edgevpn.internal.example A":    forwarded,
		"a.notedgevpn.internal A":         forwarded,
		"x.apps.edgevpn.internal A":       "NOERROR 10.1.0.7",
		"y.X.Apps.edgevpn.internal A":     "NOERROR 10.1.0.7",
		"apps.edgevpn.internal A":         "NOERROR SOA",
		"db.apps.edgevpn.internal A":      "NOERROR SOA",
		"db.apps.edgevpn.internal AAAA":   "NOERROR fd01::8",
		"wiki.edgevpn.internal A":         "NOERROR a.edgevpn.internal. 10.1.0.1",
		"wiki.edgevpn.internal CNAME":     "NOERROR a.edgevpn.internal.",
		"wiki.edgevpn.internal MX":        "NOERROR a.edgevpn.internal. SOA",
		"dangling.edgevpn.internal A":     "NXDOMAIN gone.edgevpn.internal. SOA",
		"out.edgevpn.internal A":          "NOERROR www.example. 192.0.2.1",
		"loop.edgevpn.internal A":         "SERVFAIL",
		"bank.example A":                  forwarded,
		"x.test.example A":                forwarded,
		"mail.corp.test.example A":        forwarded,
		"git.corp.test.example A":         "NOERROR 10.1.0.9",
		"git.corp.test.example AAAA":      "NOERROR SOA",
		"build.ci.corp.test.example A":    "NOERROR 10.1.0.10",
		"git.corp.test.example.example A": forwarded,
		"build.ci.notcorp.test.example A": forwarded,

		"10.1.0.1 PTR":     "NOERROR a.edgevpn.internal.",
		"fd01::1 PTR":      "NOERROR a.edgevpn.internal.",
		"10.2.0.2 PTR":     forwarded, // claimed, but outside the subnet
		"10.1.0.99 PTR":    "NXDOMAIN SOA",
		"fd01::99 PTR":     "NXDOMAIN SOA",
		"198.51.100.1 PTR": forwarded,
	})
	if got := ask(t, r, "big.example TXT"); strings.Count(got, "xxx ") != 9 {
		t.Errorf("an answer too large for the upstream's datagram came as %.80q", got)
	}
}

// fakeZone is an Authority for one name.
type fakeZone string

func (z fakeZone) Respond(msg *dns.Msg, q dns.Question, _ bool) (onward string, found bool) {
	if found = q.Name == string(z); found {
		msg.Answer = world("192.0.2.9").Answer(context.Background(), netip.Addr{}, &dns.Msg{Question: []dns.Question{q}}).Answer
	}
	return "", found
}

func TestWhereOtherQuestionsGo(t *testing.T) {
	feed := NewFeed(sampleDirectory())
	expect(t, serve(t, feed, Config{Authorities: []Authority{fakeZone("own.example.")}}), map[string]string{
		"www.example A": "REFUSED", "out.edgevpn.internal A": "NOERROR www.example.", "own.example A": "NOERROR 192.0.2.9",
	})
	r := serve(t, feed, Config{Forward: true, CacheSize: 10})
	expect(t, r, map[string]string{"www.example A": "SERVFAIL"})
	r.SetUpstreams(world("192.0.2.2").start(t))
	expect(t, r, map[string]string{"www.example A": "NOERROR 192.0.2.2", "WWW.example A": "NOERROR 192.0.2.2"})
	if got := fmt.Sprint(r.Counters()); got != "map[dns_cache_hits:1 dns_failures:1 dns_forwarded:3 dns_questions:3]" {
		t.Error(got)
	}
}

func TestWhoMayAsk(t *testing.T) {
	feed := NewFeed(sampleDirectory())
	r := serve(t, feed, Config{Clients: []netip.Prefix{netip.MustParsePrefix("203.0.113.0/28")}})
	for client, want := range map[string]bool{
		"127.0.0.9": true, "::1": true, "10.1.0.1": true, "fd01::1": true, "203.0.113.5": true,
		"10.1.0.99": false, "203.0.113.99": false, "198.51.100.1": false, "2001:db8::1": false,
	} {
		if r.Admits(netip.MustParseAddr(client)) != want {
			t.Errorf("%s admitted: %v", client, !want)
		}
	}
	if feed.Set(&Directory{}); r.Admits(netip.MustParseAddr("fd01::1")) {
		t.Error("a member that has gone is still admitted")
	}
}

func TestReverseZonesHoldExactlyTheSubnet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		raw := rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "address")
		raw[0] |= 1 // never IPv4 inside IPv6
		base, _ := netip.AddrFromSlice(raw)
		subnet := netip.PrefixFrom(base, rapid.IntRange(8, 8*size-1).Draw(t, "bits"))
		flip := rapid.IntRange(0, 8*size-1).Draw(t, "flip")
		raw[flip/8] ^= 0x80 >> (flip % 8)
		probe, _ := netip.AddrFromSlice(raw)
		if got := slices.ContainsFunc(reverseZones(subnet), func(z string) bool { return within(reverseName(probe), z) }); got != subnet.Contains(probe) {
			t.Fatalf("%v in the zones of %v: %v", probe, subnet, got)
		}
	})
}

func BenchmarkAnswer(b *testing.B) {
	for _, names := range []int{10, 100_000} {
		d := sampleDirectory()
		for i := range names {
			d.Names = append(d.Names, Name{Name: fmt.Sprint("n", i, ".", protocol.Domain), Records: Records{"A": "10.1.0.1"}})
		}
		r, query := serve(b, NewFeed(d), Config{}), new(dns.Msg).SetQuestion("x.apps.edgevpn.internal.", dns.TypeA)
		d.index()
		b.Run(fmt.Sprint(names, "-names"), func(b *testing.B) {
			for b.Loop() {
				r.Answer(b.Context(), netip.Addr{}, query)
			}
		})
	}
}
