package transport

import (
	"encoding/binary"
	"reflect"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-yamux/v5"
)

// These are from yamux's specification. A header is | version 1 | type 1 | flags 2 | stream 4 | length 4 |.
const (
	firstWindow        = 256 << 10
	windowUpdate       = 1
	streamAt, lengthAt = 4, 8
)

// windows makes good a fault of go-yamux 5.1. The update that doubles a stream's window grants the new half, but
// not what has just been read, which is half of the old window or more. The sender is left with little more than the amount
// after which the next update is sent, and so stops for a round trip before each.
type windows struct {
	mu    sync.Mutex
	sizes map[uint32]uint32 // by stream
}

// follow mends the stream's updates until forget is called.
func (w *windows) follow(s network.MuxedStream) (forget func()) {
	// libp2p's stream is yamux's under another name.
	stream, _ := reflect.TypeAssert[*yamux.Stream](reflect.ValueOf(s).Convert(reflect.TypeFor[*yamux.Stream]()))
	id := stream.StreamID()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sizes == nil {
		w.sizes = map[uint32]uint32{}
	}
	w.sizes[id] = firstWindow
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.sizes, id)
	}
}

// mend returns the frame to send in place of this one. An update that doubles the window is known by granting
// exactly the old size. Any other grants less, as long as no read takes half of a window.
func (w *windows) mend(frame []byte) []byte {
	if len(frame) != yamuxHeader || frame[1] != windowUpdate {
		return frame
	}
	id, granted := binary.BigEndian.Uint32(frame[streamAt:]), binary.BigEndian.Uint32(frame[lengthAt:])
	w.mu.Lock()
	defer w.mu.Unlock()
	switch size, followed := w.sizes[id]; {
	case !followed || granted < size:
	case granted == size:
		w.sizes[id] = 2 * size
		return binary.BigEndian.AppendUint32(slices.Clone(frame[:lengthAt]), granted+size/2)
	default: // as from a yamux without the fault
		delete(w.sizes, id)
	}
	return frame
}
