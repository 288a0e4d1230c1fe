package forward

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/mudler/edgevpn/pkg/services/internal/lane"
	"github.com/mudler/edgevpn/pkg/services/internal/meshtest"
)

// Telnet, FTP and some databases send urgent data, at which the kernel's copying stops.
func TestAMovedConnectionGoesOnPastUrgentData(t *testing.T) {
	t.Parallel()
	block := make([]byte, lane.Worthwhile/2)
	c := meshtest.DialTCP(t, forwardByLane(t, netip.IPv6Loopback(), func(c *net.TCPConn) {
		for got := make([]byte, 2*len(block)); ; {
			if _, err := io.ReadFull(c, got); err != nil {
				return
			}
			_, _ = c.Write([]byte{byte(bytes.Count(got, []byte("!")))})
		}
	}))
	raw, err := c.SyscallConn()
	meshtest.Must(t, err)
	for range 5 {
		_, err := c.Write(block)
		meshtest.Must(t, errors.Join(err, raw.Write(func(fd uintptr) bool {
			return !errors.Is(syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil), syscall.EAGAIN)
		})))
		_, err = c.Write(block)
		meshtest.Must(t, err)
		var urgent [1]byte
		if _, err := io.ReadFull(c, urgent[:]); err != nil || urgent[0] != 0 {
			t.Fatalf("the server counted %d urgent bytes among the others: %v", urgent[0], err)
		}
	}
}
