package link

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/multiformats/go-multistream"
	"github.com/quic-go/quic-go"

	"github.com/mudler/edgevpn/pkg/node/transport"
	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestMembersAreAdmittedOnEachTransport(t *testing.T) {
	for _, kind := range []transport.Kind{transport.QUIC, transport.TCP} {
		a, b := start(t, setup{}), start(t, setup{Config: Config{Relay: true}})
		a.join(t, b, map[transport.Kind]ma.Multiaddr{transport.QUIC: b.quic, transport.TCP: b.tcp}[kind])
		if err := errors.Join(a.echo(within(t), b.id, 100), b.echo(within(t), a.id, 100)); err != nil {
			t.Fatal(err)
		}
		out, _ := a.Link(b.id)
		in, _ := b.Link(a.id)
		if out.Kind != kind || !out.Outbound || in.Outbound || out.ID != in.ID || !out.Relay || in.Relay || out.Observed != in.Remote {
			t.Errorf("the two ends disagree:\n%+v\n%+v", out, in)
		}
	}
}

// openRaw opens a stream as a peer that has made no hello.
func openRaw(t testing.TB, from, to *member, id libp2pprotocol.ID) network.Stream {
	t.Helper()
	c, err := from.host.Dial(within(t), to.id, []transport.Route{{Addr: to.quic}})
	if err != nil {
		t.Fatal(err)
	}
	s := must(c.NewStream(within(t)))
	_ = s.SetDeadline(time.Now().Add(patience))
	_ = multistream.SelectProtoOrFail(id, s) // a refusal shows in what follows
	return s
}

// The manual counts on Go's default.
func TestQUICAgreesOnItsKeysWithMLKEM(t *testing.T) {
	a, b := start(t, setup{}), start(t, setup{})
	if err := a.Dial(t.Context(), b.id, []transport.Route{{Addr: b.quic}}); err != nil {
		t.Fatal(err)
	}
	conn, q := a.host.Network().ConnsToPeer(b.id)[0], (*quic.Conn)(nil)
	if !conn.As(&q) || q.ConnectionState().TLS.CurveID != tls.X25519MLKEM768 || a.LacksHybrid(conn) {
		t.Errorf("the connection has %v, and its greeting lacks Hybrid: %v", q.ConnectionState().TLS.CurveID, a.LacksHybrid(conn))
	}
}

func TestAnotherTokenGetsNothing(t *testing.T) {
	inside, outside := start(t, setup{}), start(t, setup{Config: Config{Secret: [32]byte{1}}})
	outside.know(inside, inside.quic)
	inside.know(outside, outside.tcp)
	for _, err := range []error{outside.Connect(within(t), inside.id), inside.Connect(within(t), outside.id)} {
		if !errors.Is(err, ErrWrongToken) {
			t.Errorf("got %v, want ErrWrongToken", err)
		}
	}
	s := openRaw(t, outside, inside, echoProtocol)
	_, _ = s.Write([]byte("hello"))
	if got, err := io.ReadAll(s); len(got) > 0 || err == nil {
		t.Errorf("a stream without a hello got %q, %v", got, err)
	}
	counters := inside.Counters()
	if len(inside.Links()) > 0 || counters["hello_wrong_token"] != 2 || counters["stranger_streams_denied"] != 1 {
		t.Errorf("links %v, counters %v", inside.Links(), counters)
	}
}

func TestAProofServesOnce(t *testing.T) {
	a, b := start(t, setup{}), start(t, setup{})
	for name, spoil := range map[string]func(*protocol.HelloTranscript, *protocol.HelloRole){
		"unchanged":      func(*protocol.HelloTranscript, *protocol.HelloRole) {},
		"old nonce":      func(t *protocol.HelloTranscript, _ *protocol.HelloRole) { t.ListenerNonce = newNonce() },
		"another peer's": func(t *protocol.HelloTranscript, _ *protocol.HelloRole) { t.Dialler = "another" },
		"for another":    func(t *protocol.HelloTranscript, _ *protocol.HelloRole) { t.Listener = "another" },
		"reflected":      func(_ *protocol.HelloTranscript, role *protocol.HelloRole) { *role = protocol.HelloListener },
	} {
		s := openRaw(t, a, b, protocol.HelloProtocol)
		transcript, role := protocol.HelloTranscript{Dialler: string(a.id), Listener: string(b.id), DiallerNonce: newNonce()}, protocol.HelloDialler
		challenge, _, err := exchange(s, protocol.Hello{Nonce: transcript.DiallerNonce})
		if err != nil || challenge.Proof != nil || challenge.Greeting != nil {
			t.Fatalf("before any proof the listener said %+v, %v", challenge, err)
		}
		transcript.ListenerNonce = challenge.Nonce
		spoil(&transcript, &role)
		if _, _, err := exchange(s, a.proof(greeter{HelloTranscript: transcript}, role, s.Conn())); (err == nil) != (name == "unchanged") {
			t.Errorf("a proof that is %s: %v", name, err)
		}
	}
}

func TestAdmitRefusesAndReadmitExpels(t *testing.T) {
	var barred atomic.Bool
	guard := start(t, setup{Config: Config{Admit: func(peer.ID) error {
		if barred.Load() {
			return errors.New("revoked")
		}
		return nil
	}}})
	visitor := start(t, setup{})
	visitor.join(t, guard, guard.quic)
	open := must(visitor.OpenStream(within(t), guard.id, echoProtocol))
	barred.Store(true)
	guard.Readmit()
	if _, err := open.Read(make([]byte, 1)); err == nil {
		t.Error("an open stream survived")
	}
	eventually(t, "the link to go", func() bool { return len(visitor.Links()) == 0 })
	if err := visitor.Connect(within(t), guard.id); !errors.Is(err, ErrRefused) {
		t.Errorf("dialling in: %v", err)
	}
	guard.know(visitor, visitor.quic)
	if err := guard.Connect(within(t), visitor.id); !errors.Is(err, errBarred) {
		t.Errorf("dialling out: %v", err)
	}
}

func TestStrangersAreSentAway(t *testing.T) {
	a, b := start(t, setup{}), start(t, setup{})
	s := openRaw(t, a, b, echoProtocol)
	eventually(t, "the connection to arrive", func() bool { return len(b.host.Network().Conns()) == 1 })
	for range strangerTicks {
		b.inspect(true)
	}
	eventually(t, "the connection to be closed", s.Conn().IsClosed)
}

func TestAStrangerGetsFewStreams(t *testing.T) {
	a, b := start(t, setup{}), start(t, setup{})
	c := openRaw(t, a, b, echoProtocol).Conn()
	for range maxStrangerStreams {
		_, _ = must(c.NewStream(within(t))).Write([]byte{1}) // the start of a negotiation that never ends
	}
	before := b.Counters()["stranger_streams_denied"]
	for range 3 {
		_, _ = must(c.NewStream(within(t))).Write([]byte{1})
	}
	eventually(t, "the streams past the limit to be refused", func() bool { return b.Counters()["stranger_streams_denied"] >= before+2 })
}

// scripted is a stream whose peer sends a fixed text.
type scripted struct {
	network.Stream
	in  io.Reader
	out bytes.Buffer
}

func (s *scripted) Read(p []byte) (int, error)  { return s.in.Read(p) }
func (s *scripted) Write(p []byte) (int, error) { return s.out.Write(p) }
func (*scripted) SetDeadline(time.Time) error   { return nil }

func frames[T any](values ...T) []byte {
	var out bytes.Buffer
	for _, v := range values {
		_ = protocol.WriteFrame(&out, v)
	}
	return out.Bytes()
}

func FuzzHello(f *testing.F) {
	a, b := start(f, setup{}), start(f, setup{})
	a.join(f, b, b.quic)
	carrier := must(a.OpenStream(within(f), b.id, echoProtocol))
	opening := protocol.Hello{Nonce: make([]byte, protocol.HelloNonceSize)}
	f.Add(frames(opening, protocol.Hello{Proof: make([]byte, 32), Greeting: &protocol.Greeting{}}))
	f.Add(frames(opening, protocol.Hello{Greeting: &protocol.Greeting{}}))
	f.Add(frames(opening, protocol.Hello{}))
	f.Add(frames(protocol.Hello{Nonce: []byte{1}}))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		s := &scripted{Stream: carrier, in: bytes.NewReader(input)}
		if _, err := a.helloAsListener(s); err == nil {
			t.Fatal("admitted without a proof")
		}
		if bytes.Contains(s.out.Bytes(), []byte("Proof")) || bytes.Contains(s.out.Bytes(), []byte("Greeting")) {
			t.Fatalf("told a stranger %q", s.out.Bytes())
		}
	})
}

// FuzzLinkMessages checks that nothing a member says on its own link harms the node.
func FuzzLinkMessages(f *testing.F) {
	a, b := start(f, setup{}), start(f, setup{})
	a.join(f, b, b.quic)
	defer a.Keep(b.id)()
	f.Add(frames(protocol.LinkMessage{Ping: 1}, protocol.LinkMessage{Pong: 1, Time: -1 << 63}, protocol.LinkMessage{Idle: true}))
	f.Add(frames(protocol.LinkMessage{Duplicate: &protocol.Duplicate{Seen: true, Standby: true}}))
	f.Fuzz(func(t *testing.T, input []byte) {
		a.mu.Lock()
		l := a.peers[b.id].links[0]
		for in := bytes.NewReader(input); in.Len() > 0; {
			if msg, err := protocol.ReadFrame[protocol.LinkMessage](in, protocol.MaxLinkFrame); err == nil {
				a.handleLocked(l, msg)
			}
		}
		open := a.links[l.conn] == l
		a.mu.Unlock()
		a.Links()
		a.Duplicates()
		if !open {
			t.Fatal("a kept link was closed")
		}
	})
}
