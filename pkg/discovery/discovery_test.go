package discovery

import (
	"testing"
	"time"

	"github.com/ipfs/go-cid"
	"github.com/libp2p/go-libp2p/core/peer"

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
