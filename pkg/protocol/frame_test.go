package protocol_test

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mudler/edgevpn/pkg/protocol"
)

func TestFramesFollowEachOther(t *testing.T) {
	var stream bytes.Buffer
	for _, name := range []string{"a", "b"} {
		if err := protocol.WriteFrame(&stream, protocol.Name{PeerID: name}); err != nil {
			t.Fatal(err)
		}
	}
	if want := "\x00\x00\x00\x0e{\"PeerID\":\"a\"}"; !strings.HasPrefix(stream.String(), want) {
		t.Fatalf("wrote %q, want it to start with %q", stream.String(), want)
	}
	r := iotest.OneByteReader(&stream)
	for _, want := range []string{"a", "b"} {
		if got, err := protocol.ReadFrame[protocol.Name](r, 14); err != nil || got.PeerID != want {
			t.Fatalf("read %v, %v; want %s", got, err, want)
		}
	}
	if _, err := protocol.ReadFrame[protocol.Name](r, 14); !errors.Is(err, io.EOF) {
		t.Fatalf("at the end: %v, want EOF", err)
	}
}

func TestBadFrames(t *testing.T) {
	for name, stream := range map[string]string{
		"cut in the length": "\x00\x00",
		"cut in the body":   "\x00\x00\x00\x05{}",
		"over the limit":    "\x00\x00\x00\x0b{         }",
		"empty":             "\x00\x00\x00\x00",
		"not JSON":          "\x00\x00\x00\x02hi",
		"another type":      "\x00\x00\x00\x02[]",
	} {
		if _, err := protocol.ReadFrame[protocol.Name](strings.NewReader(stream), 10); !errors.Is(err, protocol.ErrBadFrame) {
			t.Errorf("%s: %v, want a bad frame", name, err)
		}
	}
	if err := protocol.WriteFrame(io.Discard, strings.Repeat("x", protocol.MaxFrameSize)); !errors.Is(err, protocol.ErrBadFrame) {
		t.Errorf("writing too much: %v, want a bad frame", err)
	}
}

func TestDeclaredLengthIsNotAllocated(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := protocol.ReadFrame[string](strings.NewReader("\x01\x00\x00\x00\"short"), protocol.MaxFrameSize)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > protocol.MaxFrameSize/16 {
		t.Fatalf("six bytes declared as 16 MiB: error %v, %d bytes allocated", err, used)
	}
}

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x0e{\"PeerID\":\"a\"}"))
	f.Add([]byte("\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		first, err := protocol.ReadFrame[protocol.Name](bytes.NewReader(stream), 1<<16)
		if err != nil {
			if !errors.Is(err, protocol.ErrBadFrame) && len(stream) > 0 {
				t.Fatalf("unnamed error %v", err)
			}
			return
		}
		var again bytes.Buffer
		if err := protocol.WriteFrame(&again, first); err != nil {
			t.Fatal(err)
		}
		if second, err := protocol.ReadFrame[protocol.Name](&again, protocol.MaxFrameSize); err != nil || second != first {
			t.Fatalf("%+v came back as %+v, %v", first, second, err)
		}
	})
}
