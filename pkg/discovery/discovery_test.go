package discovery

import (
	"bytes"
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/zeroconf/v2"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/pkg/config/token"
)

func TestRendezvousIsThatOf035(t *testing.T) {
	at := time.Unix(1700000000, 0)
	network := token.Network{Rendezvous: "fixed", OTP: token.OTPs{DHT: token.OTP{Key: "example", Interval: 360, Length: 43}}}
	if got := network.OTP.DHT.Password(at); got != "XUHczVF+ft/l8ZaGlFeBZlIZUW7eBrg1Z+dOR7JnSlA" {
		t.Errorf("password %s", got)
	}
	if got := Rendezvous(network, at); got != keyOf([]byte("63d334ce2258a773ef8650ba3f13ec70")) {
		t.Errorf("rendezvous %s", got)
	}
	if got := keyOf([]byte("b100479cbb2791cbf38c18abe9414f48")); got.String() != "bafkreietadjciyx7us43bsafsdvyfcmv6hnrhfrs7cwdszpvviofcrjnlm" {
		t.Errorf("key %s", got)
	}

	windows := Windows(network, at)
	for i, shift := range []time.Duration{0, -6 * time.Minute, 6 * time.Minute} {
		if windows[i] != Rendezvous(network, at.Add(shift)) || i > 0 && windows[i] == windows[0] {
			t.Errorf("window %d is %s", i, windows[i])
		}
	}

	unset, twelve := network, network
	unset.OTP.DHT.Length, twelve.OTP.DHT.Length = 0, 12
	if Rendezvous(unset, at) != Rendezvous(twelve, at) {
		t.Error("a length of 0 does not mean 12")
	}
	network.OTP.DHT = token.OTP{}
	if got := Windows(network, at); len(got) != 1 || got[0] != keyOf([]byte("fixed")) {
		t.Errorf("without a password: %v", got)
	}
}

func TestLastingRendezvousDiffersByNetwork(t *testing.T) {
	a, b := LastingRendezvous(token.Generate(360)), LastingRendezvous(token.Generate(360))
	if a == b || a == cid.Undef {
		t.Errorf("%s and %s", a, b)
	}
}

const someID = "12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB"

func TestABadTextSpoilsNoOther(t *testing.T) {
	got := parseTexts([]string{
		"", "dnsaddr=", "dnsaddr=nonsense", "/ip4/10.0.0.9/tcp/1/p2p/" + someID, "dnsaddr=/ip4/10.0.0.8/tcp/1", "dnsaddr=/p2p/" + someID,
		"dnsaddr=/ip4/10.0.0.1/tcp/1/p2p/" + someID,
	})
	if len(got) != 1 || got[0].ID.String() != someID || len(got[0].Addrs) != 1 || got[0].Addrs[0].String() != "/ip4/10.0.0.1/tcp/1" {
		t.Errorf("got %v", got)
	}
}

func FuzzParseTexts(f *testing.F) {
	f.Add("dnsaddr=/ip4/10.0.0.1/udp/1/quic-v1/p2p/" + someID)
	f.Fuzz(func(t *testing.T, text string) {
		for _, p := range parseTexts([]string{text}) {
			if p.ID == peer.ID("") || len(p.Addrs) == 0 {
				t.Fatalf("got %v", p)
			}
		}
	})
}

// The library keeps each answer that it has reported for as long as it browses.
func TestAFloodOfMDNSAnswersIsForgotten(t *testing.T) {
	const tooMany = 20_000
	for name, flood := range map[string]*zeroconf.ServiceEntry{
		"small":          {},
		"long texts":     {Text: []string{strings.Repeat("x", 60_000)}},
		"many addresses": {AddrIPv4: make([]net.IP, 2500)},
	} {
		runs, most, found := 0, 0, 0
		err := browse(t.Context(), func(peer.AddrInfo) { found++ }, func(ctx context.Context, entries chan<- *zeroconf.ServiceEntry) error {
			defer close(entries)
			if runs++; runs > 1 {
				entries <- &zeroconf.ServiceEntry{Text: []string{"dnsaddr=/ip4/10.0.0.1/tcp/1/p2p/" + someID}}
				return nil
			}
			for ; ctx.Err() == nil && most < tooMany; most++ {
				entries <- flood
			}
			return nil
		})
		if large := name != "small"; err != nil || most == tooMany || large && most > 1000 || found != 1 {
			t.Errorf("%s: %d answers were kept, and %d members found afterwards: %v", name, most, found, err)
		}
	}
}

func answer(t testing.TB, instance string, response bool) []byte {
	t.Helper()
	text := &dns.TXT{Hdr: dns.RR_Header{Name: instance, Rrtype: dns.TypeTXT}, Txt: []string{"dnsaddr=/ip4/10.0.0.1/tcp/1/p2p/" + someID}}
	message, err := (&dns.Msg{MsgHdr: dns.MsgHdr{Response: response}, Extra: []dns.RR{text}}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	return message
}

func TestOnlyAnswersForOurServiceCount(t *testing.T) {
	for name, c := range map[string]struct {
		message []byte
		want    int
	}{
		"ours":              {answer(t, "a.Ours.local.", true), 1},
		"another network's": {answer(t, "a.yours.local.", true), 0},
		"a question":        {answer(t, "a.ours.local.", false), 0},
		"cut short":         {answer(t, "a.ours.local.", true)[:40], 0},
	} {
		if got := parseAnswer(c.message, "ours.local."); len(got) != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func FuzzParseAnswer(f *testing.F) {
	f.Add(answer(f, "a.ours.local.", true))
	f.Fuzz(func(t *testing.T, message []byte) {
		for _, p := range parseAnswer(message, "ours.local.") {
			if p.ID == "" || len(p.Addrs) == 0 {
				t.Fatalf("got %v", p)
			}
		}
	})
}

func FuzzMDNSQuestion(f *testing.F) {
	r := responder{service: MDNS{Service: "Secret"}.name()}
	for name, want := range map[string]bool{"secret.local.": true, "_services._dns-sd._udp.local.": false, "other.local.": false} {
		question, _ := new(dns.Msg).SetQuestion(name, dns.TypePTR).Pack()
		if asked, _ := r.read(question); asked != want {
			f.Errorf("a question for %s is answered: %v", name, asked)
		}
		f.Add(question)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		if asked, _ := r.read(message); asked && !bytes.Contains(bytes.ToLower(message), []byte("secret")) {
			t.Errorf("%q is answered, though it lacks the name", message)
		}
	})
}
