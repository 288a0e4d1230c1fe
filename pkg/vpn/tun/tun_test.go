package tun

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
	"github.com/mudler/edgevpn/pkg/vpn/packet/packettest"
)

func TestErrorsNameTheFixOnOneLine(t *testing.T) {
	for cause, fix := range map[error]string{
		&os.PathError{Err: unix.ENOENT}:            "modprobe tun",
		os.NewSyscallError("ioctl", unix.EPERM):    "--cap-add NET_ADMIN",
		errors.Join(unix.EBUSY, errors.New("too")): "--interface",
	} {
		if text := explain("edgevpn0", cause).Error(); !strings.Contains(text, fix) || strings.Contains(text, "\n") {
			t.Errorf("%v is explained as %q, want one line with %q", cause, text, fix)
		}
	}
}

func FuzzFrame(f *testing.F) {
	flow := packettest.Flow{From: netip.MustParseAddr("10.1.0.1"), To: netip.MustParseAddr("10.1.0.2")}
	for _, data := range [][]byte{flow.UDP(0, []byte("payload")), flow.TCP(0, 0, packettest.ACK, nil, []byte("payload"))} {
		var p packet.Packet
		p.Parse(data)
		p.Unsummed, p.SegmentSize = true, 3
		header := virtioHeader(&p)
		f.Add(slices.Concat(header[:], data))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var first, second packet.Packet
		if !parseFrame(&first, slices.Clone(frame)) {
			return
		}
		header := virtioHeader(&first)
		if !parseFrame(&second, slices.Concat(header[:], first.Data)) || second.Unsummed != first.Unsummed || second.SegmentSize != first.SegmentSize {
			t.Errorf("%+v reads back as %+v", first, second)
		}
	})
}
