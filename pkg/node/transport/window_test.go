package transport

import (
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

const (
	linkDelay = 20 * time.Millisecond
	byteTime  = 80 * time.Nanosecond // 100 Mbit/s
)

// longLink is one end of a pipe with a rate and a delay.
type longLink struct {
	net.Conn
	arrived chan struct{} // closed when the last write has
}

func (l *longLink) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)-yamuxHeader) * byteTime) // yamux holds a lock while it writes its last header
	data, earlier, arrived := slices.Clone(p), l.arrived, make(chan struct{})
	l.arrived = arrived
	time.AfterFunc(linkDelay, func() {
		defer close(arrived)
		if earlier != nil {
			<-earlier
		}
		_, _ = l.Conn.Write(data)
	})
	return len(p), nil
}

func TestAStreamFillsALongLinkAndOverrunsNoReader(t *testing.T) {
	for _, readSize := range []int{1000, 32 << 10, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			const size = 24 << 20
			near, far := net.Pipe()
			var ends [2]network.MuxedConn
			defer time.Sleep(time.Second) // for what is still on the link
			for i, conn := range []net.Conn{near, far} {
				ends[i], _ = newMuxer().NewConn(&longLink{Conn: conn}, conn == far, nil)
				defer ends[i].Close()
			}
			defer time.Sleep(5 * time.Second) // until the sender has stopped
			time.Sleep(time.Second)           // yamux measures the round trip
			out := openStream(t, ends[0])
			go func() { _, _ = out.Write(make([]byte, 3*size)) }()
			in, _ := ends[1].AcceptStream()
			read := func() time.Duration {
				start := time.Now()
				if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(in, size), make([]byte, readSize)); n != size {
					t.Fatalf("in reads of %d, %d bytes arrived: %v", readSize, n, err)
				}
				return time.Since(start)
			}
			if took := read(); took > size*byteTime*100/95 {
				t.Errorf("in reads of %d, the stream took %v where the link needs %v", readSize, took, size*byteTime)
			}
			time.Sleep(size * byteTime) // the sender uses all that it has been granted
			read()
			_ = in.Reset()
			if s, ok := in.(*muxedStream); !ok || len(s.conn.windows.sizes) > 0 {
				t.Error("the window of a stream that has ended is still kept")
			}
		})
	}
}
