package protocol

import (
	"bytes"
	"crypto/mlkem"
	"net/netip"
	"reflect"
	"testing"
)

func TestHeader(t *testing.T) {
	datagram := make([]byte, Overhead)
	want := Header{TypeProbe, 0x01020304, 0x05060708090a0b0c}
	want.Put(datagram)
	if wire := []byte{4, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}; !bytes.HasPrefix(datagram, wire) {
		t.Errorf("the header is % x, want % x", datagram[:HeaderSize], wire)
	}
	if got, ok := ParseHeader(datagram); !ok || got != want {
		t.Errorf("read back %+v, %v", got, ok)
	}
	if _, ok := ParseHeader(datagram[:Overhead-1]); ok {
		t.Error("took a datagram with no room for its tag")
	}
	for _, unfit := range []DatagramType{0, TypeForward, TypeRelayed, TypeStreamForward, TypeStreamRelayed, TypeStreamForward - 1, TypeStreamForward + StreamFlows} {
		datagram[0] = byte(unfit)
		if _, ok := ParseHeader(datagram); ok {
			t.Errorf("took an empty datagram of type %d", unfit)
		}
	}
}

func TestPaddedProbeMakesADatagramOfItsSize(t *testing.T) {
	want := Probe{ID: 7, Size: 1429}
	body := want.Append(nil)
	if got, ok := ParseProbe(body); !ok || got != want || len(body)+Overhead != want.Size {
		t.Errorf("read back %+v, %v from %d bytes", got, ok, len(body))
	}
}

func TestSignalIsCutToItsLimits(t *testing.T) {
	many := make([]netip.AddrPort, 100)
	for i := range many {
		many[i] = netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), uint16(i+1))
	}
	got, ok := ParseSignal(Signal{Step: 1, Local: many, Mapped: many, Relays: make([]Handle, 9)}.Append(nil))
	want := Signal{1, many[:MaxLocalEndpoints], many[:MaxMappedEndpoints], make([]Handle, MaxSignalRelays)}
	if !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("read back %+v, %v", got, ok)
	}
}

func TestFragmentMustLieWithinItsPacket(t *testing.T) {
	for _, f := range []Fragment{
		{Offset: 0, Total: 10},
		{Offset: 9, Total: 10, Data: []byte{1, 2}},
		{Offset: 0, Total: MaxPacket + 1, Data: []byte{1}},
	} {
		if _, ok := ParseFragment(f.Append(nil)); ok {
			t.Errorf("took %+v", f)
		}
	}
}

// readsBack checks that what parses means the same once it is written again.
func readsBack[T interface{ Append([]byte) []byte }](t *testing.T, b []byte, parse func([]byte) (T, bool)) {
	t.Helper()
	if first, ok := parse(b); ok {
		if second, ok := parse(first.Append(nil)); !ok || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v reads back as %+v, %v", first, second, ok)
		}
	}
}

func FuzzTunnelMessages(f *testing.F) {
	endpoint := netip.MustParseAddrPort("[2001:db8::1]:4001")
	f.Add(Signal{Local: []netip.AddrPort{endpoint}, Relays: []Handle{{1}}}.Append(nil))
	f.Add(Reply{1, endpoint}.Append(nil))
	f.Add(NATReport{true, PortsDiffer, -2, 4000, endpoint}.Append(nil))
	f.Add(KeyAnswer{1, KeyOffer{2, 3, FastAES, [32]byte{4}, nil}}.Append(nil))
	f.Add(KeyOffer{2, 3, Hybrid, [32]byte{4}, make([]byte, mlkem.CiphertextSize768)}.Append(nil))
	f.Add(Fragment{1, 2, 30, []byte("data")}.Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		ParseHeader(b)
		readsBack(t, b, ParseSignal)
		readsBack(t, b, ParseReply)
		readsBack(t, b, ParseProbe)
		readsBack(t, b, ParseKeyOffer)
		readsBack(t, b, ParseKeyAnswer)
		readsBack(t, b, ParseFragment)
		readsBack(t, b, ParseNATReport)
		readsBack(t, b, ParseSighting)
	})
}
