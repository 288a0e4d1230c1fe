package flowlog

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
)

func TestAReaderThatStallsDoesNotHoldUpClose(t *testing.T) {
	unread, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	defer pipe.Close()
	stdout := os.Stdout
	os.Stdout = pipe
	l, err := Open(Config{Path: Stdout, Describe: func(peer.ID) Party { return Party{Name: strings.Repeat("n", 4<<20)} }, Logger: zap.NewNop()})
	if os.Stdout = stdout; err != nil {
		t.Fatal(err)
	}
	l.Note(Flow{})
	closed := make(chan error, 1)
	go func() { closed <- l.Close() }()
	select {
	case <-closed:
	case <-time.After(time.Minute):
		t.Error("Close waits for the reader")
	}
}
