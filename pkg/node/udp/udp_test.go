//go:build linux

package udp

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 30 * time.Second

type testSocket struct {
	*Socket
	endpoint netip.AddrPort
	arrived  chan []byte
}

func listen(t *testing.T, c Config) testSocket {
	t.Helper()
	loopback := netip.MustParseAddr("127.0.0.1")
	c.Addresses = []netip.Addr{loopback}
	s, err := Listen(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	arrived := make(chan []byte, 1000)
	s.Serve(func() Receiver {
		return func(trains []Train) {
			for _, train := range trains {
				for datagram := range train.Datagrams() {
					arrived <- slices.Clone(datagram)
				}
			}
		}
	})
	return testSocket{s, netip.AddrPortFrom(loopback, uint16(s.Port())), arrived}
}

func (s testSocket) expect(t *testing.T, datagrams ...[]byte) {
	t.Helper()
	for i, want := range datagrams {
		select {
		case got := <-s.arrived:
			if !bytes.Equal(got, want) {
				t.Fatalf("datagram %d is % x, want % x", i, got, want)
			}
		case <-time.After(patience):
			t.Fatalf("datagram %d never came", i)
		}
	}
}

// layOut makes datagrams of these sizes, end to end, and puts them in trains.
func layOut(to netip.AddrPort, sizes ...int) (datagrams [][]byte, trains []Train) {
	space := make([]byte, 1<<20)
	for i, size := range sizes {
		copy(space, bytes.Repeat([]byte{byte(i % firstQUICByte)}, size))
		datagrams, trains = append(datagrams, space[:size]), Append(trains, Local{}, to, space[:size])
		space = space[size:]
	}
	return datagrams, trains
}

func TestTrainsArriveAsTheirDatagrams(t *testing.T) {
	sizes := slices.Concat(slices.Repeat([]int{1400}, 50), []int{700, 1400, 1401}, slices.Repeat([]int{40}, 70))
	for _, offloads := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		a, b := listen(t, Config{Offload: offloads[0]}), listen(t, Config{Offload: offloads[1]})
		datagrams, trains := layOut(b.endpoint, sizes...)
		if len(trains) != 6 {
			t.Errorf("%d trains, want 6: two of full size, one, a pair, and two of small ones", len(trains))
		}
		if failed := a.NewSender().Send(trains); failed != 0 {
			t.Fatalf("%d datagrams failed", failed)
		}
		b.expect(t, datagrams...)
	}
}

func TestAppendJoinsOnlyNeighboursForOneEndpoint(t *testing.T) {
	space, a, b := make([]byte, 40), netip.MustParseAddrPort("127.0.0.1:1"), netip.MustParseAddrPort("127.0.0.1:2")
	if trains := Append(Append(nil, Local{}, a, space[:10]), Local{}, a, space[20:30]); len(trains) != 2 {
		t.Error("joined datagrams across a gap")
	}
	if trains := Append(Append(nil, Local{}, a, space[:10]), Local{}, b, space[10:20]); len(trains) != 2 {
		t.Error("joined datagrams for two endpoints")
	}
	if trains := Append(Append(nil, Local{}, a, space[:10]), Local{Interface: 1}, a, space[10:20]); len(trains) != 2 {
		t.Error("joined datagrams that leave by two interfaces")
	}
}

func TestRefusedTrainsGoOneByOneWithOneWarning(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	a, b := listen(t, Config{Offload: true, Logger: zap.New(core)}), listen(t, Config{})
	sender := a.NewSender()
	kernel := sender.transmit
	sender.transmit = func(fd uintptr, headers []mmsghdr) (int, unix.Errno) {
		if headers[0].Controllen > 0 {
			return 0, unix.EIO
		}
		return kernel(fd, headers[:1])
	}
	datagrams, trains := layOut(b.endpoint, 100, 100, 100, 200, 200)
	for range 2 {
		if failed := sender.Send(trains); failed != 0 {
			t.Fatalf("%d datagrams failed", failed)
		}
		b.expect(t, datagrams...)
	}
	if logs.Len() != 1 {
		t.Errorf("logged %v, want one line", logs.All())
	}
}

func TestFailureCostsOnlyItsOwnTrain(t *testing.T) {
	a, b := listen(t, Config{Offload: true}), listen(t, Config{})
	datagrams, good := layOut(b.endpoint, 10, 10)
	_, noPort := layOut(netip.AddrPortFrom(b.endpoint.Addr(), 0), 10, 10, 10)
	_, noFamily := layOut(netip.MustParseAddrPort("[::1]:9"), 10)
	if failed := a.NewSender().Send(slices.Concat(noPort, noFamily, good)); failed != 4 {
		t.Errorf("%d datagrams failed, want 4", failed)
	}
	b.expect(t, datagrams...)
}

func TestQUICGetsItsShareOfATrain(t *testing.T) {
	a, b := listen(t, Config{Offload: true}), listen(t, Config{Offload: true})
	quic, err := b.ListenQUIC(b.endpoint.Addr())
	if err != nil {
		t.Fatal(err)
	}
	a.NewSender().Send([]Train{{b.endpoint, Local{}, []byte("\x01a\x40b\x3fc\xc0"), 2}})
	b.expect(t, []byte("\x01a"), []byte("\x3fc"))
	buffer := make([]byte, 10)
	for _, want := range []string{"\x40b", "\xc0"} {
		if n, from, err := quic.ReadFrom(buffer); err != nil || string(buffer[:n]) != want || from.String() != a.endpoint.String() {
			t.Fatalf("QUIC read %q from %v, %v; want %q from %v", buffer[:n], from, err, want, a.endpoint)
		}
	}
	if err := quic.SetReadDeadline(time.Now()); err != nil {
		t.Fatal(err)
	}
	if _, _, err := quic.ReadFrom(buffer); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read past its deadline returned %v", err)
	}

	quic.Close()
	a.NewSender().Send([]Train{{b.endpoint, Local{}, []byte("\x01still open"), 11}})
	b.expect(t, []byte("\x01still open"))
}

func TestATrainLeavesFromTheAddressThatItNames(t *testing.T) {
	a, b := listen(t, Config{Offload: true}), listen(t, Config{Offload: true})
	arrived := make(chan Train, 2)
	b.Serve(func() Receiver { return func(trains []Train) { arrived <- trains[0] } })
	second := netip.MustParseAddr("127.0.0.2")
	a.NewSender().Send([]Train{{b.endpoint, Local{Addr: second}, []byte("\x01a\x01b"), 2}})
	select {
	case got := <-arrived:
		if got.Endpoint.Addr() != second || got.Local.Addr != b.endpoint.Addr() || got.Stride != 2 {
			t.Errorf("the train came from %v to %v, with a stride of %d", got.Endpoint, got.Local, got.Stride)
		}
		if from := b.AnswerFrom(got.Local, b.endpoint.Addr()); from != (Local{}) {
			t.Errorf("an answer that the host would send right names %v", from)
		}
		if got.Local.Addr = second; b.AnswerFrom(got.Local, b.endpoint.Addr()).Addr != second {
			t.Error("an answer from a second address does not name it")
		}
	case <-time.After(patience):
		t.Fatal("the train never came")
	}
}

func TestEndpointsAreSpreadOverReceiversAndEachKeepsToOne(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const endpoints, each = 40, 5
	type arrival struct {
		from     netip.AddrPort
		receiver int
		data     byte
	}
	hub, arrived, receivers := listen(t, Config{Offload: true}), make(chan arrival, endpoints*each), 0
	hub.Serve(func() Receiver {
		receivers++
		me := receivers
		return func(trains []Train) {
			for _, train := range trains {
				for datagram := range train.Datagrams() {
					arrived <- arrival{train.Endpoint, me, datagram[0]}
				}
			}
		}
	})
	for range endpoints {
		sender := listen(t, Config{}).NewSender()
		sender.Send([]Train{{hub.endpoint, Local{}, []byte{1, 2, 3, 4, each}, 1}})
	}
	last, used := map[netip.AddrPort]arrival{}, map[int]bool{}
	for range endpoints * each {
		select {
		case got := <-arrived:
			if before := last[got.from]; got.data != before.data+1 || before.data > 0 && got.receiver != before.receiver {
				t.Fatalf("%+v came after %+v", got, before)
			}
			last[got.from], used[got.receiver] = got, true
		case <-time.After(patience):
			t.Fatal("a datagram never came")
		}
	}
	if len(used) < 2 {
		t.Errorf("one of %d receivers got all", receivers)
	}
}

func TestPortInUseNamesTheFix(t *testing.T) {
	taken := listen(t, Config{})
	_, err := Listen(Config{Port: taken.Port(), Addresses: []netip.Addr{taken.endpoint.Addr()}})
	if !errors.Is(err, unix.EADDRINUSE) || !strings.Contains(err.Error(), "--port") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherUserCannotShareThePort(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	taken := listen(t, Config{})
	if len(taken.bindings[0].readers) < 2 {
		t.Fatal("the port has one socket")
	}
	if _, err := Listen(Config{Port: taken.Port(), Addresses: []netip.Addr{taken.endpoint.Addr()}}); !errors.Is(err, unix.EADDRINUSE) {
		t.Errorf("a second node got %v", err)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if err := unix.Fchown(fd, os.Geteuid()+1, -1); err != nil {
		t.Skip("only root can make another user's socket:", err)
	}
	if err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)); err != nil {
		t.Fatal(err)
	}
	for _, addr := range [][4]byte{taken.endpoint.Addr().As4(), {}} {
		if err := unix.Bind(fd, &unix.SockaddrInet4{Port: taken.Port(), Addr: addr}); !errors.Is(err, unix.EADDRINUSE) {
			t.Errorf("another user's socket on %v got %v", addr, err)
		}
	}
}

func TestWhatBelongsTogetherStartsATrainUnlessItFits(t *testing.T) {
	space, to := make([]byte, 2*MaxTrainBytes), netip.MustParseAddrPort("127.0.0.1:1")
	for bytes, want := range map[int]int{MaxTrainBytes - 2000: 1, MaxTrainBytes - 1999: 2} {
		trains := Append(nil, Local{}, to, space[:2000])
		KeepTogether(trains, bytes)
		if trains = Append(trains, Local{}, to, space[2000:4000]); len(trains) != want {
			t.Errorf("with %d bytes to come there are %d trains, want %d", bytes, len(trains), want)
		}
	}
}

func TestQUICSendsAndSeesTheKernelsErrors(t *testing.T) {
	a, b := listen(t, Config{}), listen(t, Config{})
	quic, err := a.ListenQUIC(a.endpoint.Addr())
	if err != nil {
		t.Fatal(err)
	}
	to := net.UDPAddrFromAddrPort(b.endpoint)
	if _, err := quic.WriteTo([]byte("\x01a"), to); err != nil {
		t.Fatal(err)
	}
	b.expect(t, []byte("\x01a"))
	_, err = quic.WriteTo(make([]byte, 1<<16), to)
	if call, ok := errors.AsType[*os.SyscallError](err); !ok || call.Syscall != "sendmsg" || !errors.Is(err, unix.EMSGSIZE) {
		t.Errorf("a datagram that is too large got %v", err)
	}
	a.Close()
	if _, err := quic.WriteTo([]byte("\x01a"), to); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed port returned %v", err)
	}
}

func FuzzSort(f *testing.F) {
	f.Add([]byte("\x01a\x40b\x3fc\xc0"), uint8(1))
	f.Fuzz(func(t *testing.T, data []byte, stride uint8) {
		train := Train{Data: data, Stride: int(stride) + 1}
		var want, got [][]byte
		for datagram := range train.Datagrams() {
			if datagram[0] < firstQUICByte {
				want = append(want, datagram)
			}
		}
		for _, ours := range new(Socket).sort(new(binding), nil, &train, nil) {
			got = slices.AppendSeq(got, ours.Datagrams())
		}
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("kept %q, want %q", got, want)
		}
	})
}
