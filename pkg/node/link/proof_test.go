package link

import (
	"errors"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestARecordedHelloIsRefusedTheSecondTime(t *testing.T) {
	a, b := start(t, setup{}), start(t, setup{})
	opening := protocol.Hello{Nonce: newNonce()}
	var recorded protocol.Hello
	for _, first := range []bool{true, false} {
		s := openRaw(t, a, b, protocol.HelloProtocol)
		challenge, _, err := exchange(s, opening)
		if err != nil {
			t.Fatal(err)
		}
		if first {
			recorded = a.proof(greeter{HelloTranscript: protocol.HelloTranscript{
				Dialler: string(a.id), Listener: string(b.id), DiallerNonce: opening.Nonce, ListenerNonce: challenge.Nonce,
			}}, protocol.HelloDialler, s.Conn())
		}
		if _, _, err := exchange(s, recorded); (err == nil) != first {
			t.Errorf("the first time: %t; the outcome: %v", first, err)
		}
	}
}

// Anybody can answer at an address that a member dials, and need not check the member's proof.
func TestWhoeverIsDialledMustProveTheTokenToo(t *testing.T) {
	dialler, listener, outsider := start(t, setup{}), start(t, setup{}), start(t, setup{Config: Config{Secret: [32]byte{1}}})
	nonce, sent := newNonce(), make(chan protocol.Hello, 1)
	// dial has the listener answer the dialler's proof with what prove returns, and returns that too.
	dial := func(prove func(protocol.HelloTranscript, protocol.Hello, network.Conn) protocol.Hello) (protocol.Hello, error) {
		listener.host.SetStreamHandler(protocol.HelloProtocol, func(s network.Stream) {
			opening, _ := protocol.ReadFrame[protocol.Hello](s, protocol.MaxLinkFrame) // the dialler reports any failure
			theirs, _, _ := exchange(s, protocol.Hello{Nonce: nonce})
			answer := prove(protocol.HelloTranscript{
				Dialler: string(dialler.id), Listener: string(listener.id), DiallerNonce: opening.Nonce, ListenerNonce: nonce,
			}, theirs, s.Conn())
			sent <- answer
			_ = protocol.WriteFrame(s, answer)
		})
		err := dialler.Dial(within(t), listener.id, []transport.Route{{Addr: listener.quic}})
		select {
		case answer := <-sent:
			return answer, err
		default:
			t.Fatalf("there was no hello: %v", err)
			return protocol.Hello{}, err
		}
	}
	proofBy := func(m *member) func(protocol.HelloTranscript, protocol.Hello, network.Conn) protocol.Hello {
		return func(transcript protocol.HelloTranscript, _ protocol.Hello, c network.Conn) protocol.Hello {
			return m.proof(greeter{HelloTranscript: transcript}, protocol.HelloListener, c)
		}
	}

	recorded, err := dial(proofBy(listener))
	if err != nil {
		t.Fatalf("a good proof: %v", err)
	}
	for name, prove := range map[string]func(protocol.HelloTranscript, protocol.Hello, network.Conn) protocol.Hello{
		"another token's":   proofBy(outsider),
		"the dialler's own": func(_ protocol.HelloTranscript, theirs protocol.Hello, _ network.Conn) protocol.Hello { return theirs },
		"a recorded":        func(protocol.HelloTranscript, protocol.Hello, network.Conn) protocol.Hello { return recorded },
	} {
		if _, err := dial(prove); !errors.Is(err, ErrWrongToken) {
			t.Errorf("%s proof: %v", name, err)
		}
	}
	if admitted := dialler.Counters()["links_admitted"]; admitted != 1 {
		t.Errorf("%d links were admitted", admitted)
	}
}
