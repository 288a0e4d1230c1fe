package services

import (
	"bytes"
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	sampleID     = "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	sampleDigest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

func TestDecodeEntry(t *testing.T) {
	const owner = `{"PeerID":"` + sampleID + `","Name":"x"`
	for _, c := range []struct {
		key    entryKey
		value  blockchain.Data
		usable bool
	}{
		{entryKey{Service, "x"}, owner + `}`, true},
		{entryKey{Service, "x"}, owner + `,"Network":"udp"}`, true},
		{entryKey{Service, "x"}, owner + `,"Network":"sctp"}`, false},
		{entryKey{Service, "x"}, `{"PeerID":"nobody"}`, false},
		{entryKey{Service, "a/b"}, owner + `}`, false},
		{entryKey{File, "x"}, owner + `,"SHA256":"` + sampleDigest + `"}`, true},
		{entryKey{File, "x"}, owner + `,"Size":-1,"SHA256":"` + sampleDigest + `"}`, false},
		{entryKey{File, "x"}, owner + `,"SHA256":"../../../../../../x"}`, false},
		{entryKey{File, "x"}, owner + `}`, true}, // as EdgeVPN 0.35 offers one
		{entryKey{Exit, sampleID}, `"ok"`, true},
		{entryKey{Exit, "office"}, `"ok"`, false},
		{entryKey{"machines", sampleID}, `"ok"`, false},
	} {
		e, usable := decodeEntry(c.key, c.value)
		if usable != c.usable || usable && e.Owner.String() != sampleID {
			t.Errorf("%s = %s gives %+v, usable %t", c.key, c.value, e, usable)
		}
	}
}

func FuzzDecodeEntry(f *testing.F) {
	f.Add("services", "web", `{"PeerID":"`+sampleID+`","Network":"udp"}`)
	f.Add("files", "a.tar", `{"PeerID":"`+sampleID+`","Size":5,"SHA256":"`+sampleDigest+`"}`)
	f.Add("egress", sampleID, `"ok"`)
	f.Fuzz(func(t *testing.T, kind, name, value string) {
		k := entryKey{Kind(kind), name}
		e, usable := decodeEntry(k, blockchain.Data(value))
		if !usable {
			return
		}
		if strings.ContainsAny(e.Name+e.SHA256, "/\\\"' \n\x00\x1b") || e.Size < 0 {
			t.Fatalf("accepted %+v", e)
		}
		encoded, err := e.encode(e.Owner)
		again, usable := decodeEntry(k, encoded)
		if err != nil || !usable || again.Owner != e.Owner || again.UDP != e.UDP || again.Size != e.Size || again.SHA256 != e.SHA256 {
			t.Fatalf("%+v came back as %+v, %v", e, again, err)
		}
	})
}

// Whatever a reason holds, it fits a frame and arrives as one line of plain text.
func FuzzVerdict(f *testing.F) {
	f.Add("busy \x1b[2J\r\nSet-Cookie: x \u202e")
	f.Add(strings.Repeat("<", 2*protocol.MaxStreamFrame))
	f.Fuzz(func(t *testing.T, reason string) {
		var wire bytes.Buffer
		if err := WriteVerdict(&wire, Refuse(protocol.RefusedBusy, "%s", reason)); err != nil {
			t.Fatal(err)
		}
		err := ReadVerdict(&wire)
		if CodeOf(err) != protocol.RefusedBusy || strings.ContainsFunc(err.Error(), func(r rune) bool { return !strconv.IsGraphic(r) }) {
			t.Fatalf("%q arrived as %q", reason, err)
		}
	})
}

func TestDialRefusalNamesTheCauseAndNoAddress(t *testing.T) {
	for _, c := range []struct {
		cause  error
		code   protocol.RefusalCode
		reason string
	}{
		{os.NewSyscallError("connect", syscall.ECONNREFUSED), protocol.RefusedClosedPort, "it: connection refused"},
		{os.NewSyscallError("connect", syscall.ENETUNREACH), protocol.RefusedNoRoute, "it: network is unreachable"},
		{os.NewSyscallError("connect", syscall.EHOSTUNREACH), protocol.RefusedNoAnswer, "it: no route to host"},
		{&net.DNSError{Server: "192.168.7.1:53", IsNotFound: true}, protocol.RefusedTarget, "it: no such host"},
		{&net.DNSError{Server: "192.168.7.1:53", IsTimeout: true}, protocol.RefusedNoRoute, "it: the name could not be resolved"},
		{errors.New("i/o timeout"), protocol.RefusedNoAnswer, "it: no answer"},
		{Refuse(protocol.RefusedForbidden, "no"), protocol.RefusedForbidden, "it: no"},
	} {
		err := DialRefusal("it", &net.OpError{Op: "dial", Addr: &net.TCPAddr{IP: net.IPv4(192, 168, 7, 2)}, Err: c.cause})
		if CodeOf(err) != c.code || err.Error() != c.reason {
			t.Errorf("%v gives %s %q, want %s %q", c.cause, CodeOf(err), err, c.code, c.reason)
		}
	}
}
