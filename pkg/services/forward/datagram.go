package forward

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services"
)

// On a stream, each datagram follows its length in two big-endian bytes.
const (
	lengthSize  = 2
	maxDatagram = 1<<16 - 1
)

// frame fills in the length of the n bytes that follow it in buf, and returns the two together.
func frame(buf []byte, n int) []byte {
	binary.BigEndian.PutUint16(buf, uint16(n)) //nolint:gosec // UDP's own length field is as wide
	return buf[:lengthSize+n]
}

// eachDatagram calls deliver with every datagram on r, until r ends. The slice is valid only during the call.
func eachDatagram(r io.Reader, deliver func([]byte)) {
	var length [lengthSize]byte
	var buf []byte
	for {
		if _, err := io.ReadFull(r, length[:]); err != nil {
			return
		}
		n := int(binary.BigEndian.Uint16(length[:]))
		buf = slices.Grow(buf[:0], n)[:n]
		if _, err := io.ReadFull(r, buf); err != nil {
			return
		}
		deliver(buf)
	}
}

// serveDatagrams passes datagrams between one client's stream and its own socket to the target, until the stream ends.
func serveDatagrams(c *services.Conn, target *net.UDPConn, log *zap.Logger) {
	var replies sync.WaitGroup
	defer replies.Wait()
	replies.Go(func() {
		warn := sync.OnceFunc(func() { log.Warn("nothing listens on the target's UDP port") })
		buf := make([]byte, lengthSize+maxDatagram)
		for {
			n, err := target.Read(buf[lengthSize:])
			if errors.Is(err, syscall.ECONNREFUSED) {
				warn() // an earlier datagram bounced; the target may be back for the next
				continue
			}
			if err == nil {
				_, err = c.Write(frame(buf, n))
			}
			if err != nil {
				c.Abort()
				return
			}
		}
	})
	eachDatagram(c, func(d []byte) { _, _ = target.Write(d) }) // a datagram may be lost
	c.Abort()
	_ = target.Close()
}
