package protocol

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// A frame is one JSON value on a stream:
//
//	+-------------------------+----------------------+
//	| length (4, big-endian)  | JSON (length bytes)  |
//	+-------------------------+----------------------+
const (
	// MaxFrameSize is the most JSON that any frame may hold.
	MaxFrameSize = 16 << 20

	frameHeaderSize = 4
)

// ErrBadFrame marks a frame that is too large, cut short or not the JSON that
// was expected, as opposed to a stream that failed.
var ErrBadFrame = errors.New("bad frame")

// WriteFrame sends v as one frame, in a single write.
func WriteFrame[T any](w io.Writer, v T) error {
	body, err := json.Marshal(v)
	if err != nil {
		return fmt.Errorf("encode frame: %w", err)
	}
	return writeFrameBody(w, body)
}

func writeFrameBody(w io.Writer, body []byte) error {
	if len(body) > MaxFrameSize {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrBadFrame, len(body), MaxFrameSize)
	}
	frame := make([]byte, frameHeaderSize, frameHeaderSize+len(body))
	binary.BigEndian.PutUint32(frame, uint32(len(body)))
	_, err := w.Write(append(frame, body...))
	return err
}

// ReadFrame reads one frame of at most limit bytes, and nothing past its end.
// It returns io.EOF if the stream ends between frames. Memory grows with the
// bytes that arrive, so declaring a large length costs the reader nothing.
func ReadFrame[T any](r io.Reader, limit int) (T, error) {
	var v T
	body, err := readFrameBody(r, limit)
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, fmt.Errorf("%w: %w", ErrBadFrame, err)
	}
	return v, nil
}

func readFrameBody(r io.Reader, limit int) ([]byte, error) {
	var header [frameHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("%w: cut short in its length", ErrBadFrame)
	} else if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(header[:]))
	if limit = min(limit, MaxFrameSize); size > int64(limit) {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrBadFrame, size, limit)
	}
	body, err := io.ReadAll(io.LimitReader(r, size))
	if err != nil {
		return nil, err
	}
	if int64(len(body)) < size {
		return nil, fmt.Errorf("%w: cut short after %d of %d bytes", ErrBadFrame, len(body), size)
	}
	return body, nil
}
