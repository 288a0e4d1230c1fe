package flowlog

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/trust/policy"
)

func record(t *testing.T, path string, flows func(*Log)) []byte {
	t.Helper()
	l, err := Open(Config{Path: path, Describe: func(peer.ID) Party { return Party{Name: "a\n\x1b\u202e"} }, Logger: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	flows(l)
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	return text
}

func TestAFloodOfDenialsIsCountedAndHidesNoAcceptedFlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := record(t, filepath.Join(t.TempDir(), "flows"), func(l *Log) {
			for range 3 * Burst {
				l.Note(Flow{})
			}
			l.Note(Flow{Accepted: true, Target: policy.Target{Protocol: policy.TCP, Port: 22}})
		})
		counts := map[string]int{}
		for text := range bytes.Lines(text) {
			var l struct {
				Verdict string
				Omitted int
			}
			if err := json.Unmarshal(text, &l); err != nil || bytes.ContainsAny(text, "\x1b\u202e") {
				t.Fatalf("%q: %v", text, err)
			}
			counts[l.Verdict] += max(l.Omitted, 1)
		}
		if counts["denied"] != Burst || counts["accepted"] != 1 || counts[""] != 2*Burst || !bytes.Contains(text, []byte(`"22/tcp"`)) {
			t.Errorf("the log has %v", counts)
		}
	})
}

func TestAFullFileMakesWay(t *testing.T) {
	path := filepath.Join(t.TempDir(), "flows")
	record(t, path, func(*Log) {})
	if err := os.Truncate(path, MaxSize); err != nil {
		t.Fatal(err)
	}
	text := record(t, path, func(l *Log) { l.Note(Flow{}) })
	if before, err := os.Stat(path + ".1"); err != nil || before.Size() != MaxSize || bytes.Count(text, []byte("\n")) != 1 || len(text) > 1000 {
		t.Errorf("the new file has %d bytes, and the earlier: %v", len(text), err)
	}
}

func TestAFullFileBehindALinkMakesWay(t *testing.T) {
	path, link := filepath.Join(t.TempDir(), "flows"), filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	record(t, link, func(*Log) {})
	if err := os.Truncate(path, MaxSize); err != nil {
		t.Fatal(err)
	}
	text := record(t, link, func(l *Log) { l.Note(Flow{}) })
	if before, err := os.Stat(path + ".1"); err != nil || before.Size() != MaxSize || len(text) > 1000 {
		t.Errorf("the link leads to %d bytes, and the earlier file: %v", len(text), err)
	}
}
