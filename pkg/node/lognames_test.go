package node

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

func TestEveryPeerIDInALogHasAName(t *testing.T) {
	const gone, blank, unknown peer.ID = "gone", "blank", "unknown"
	n := new(Node)
	n.lastNames.note(map[peer.ID]reach.Member{gone: {Name: "laptop"}, blank: {Name: " "}})
	n.lastNames.note(nil)
	all, logged := observer.New(zapcore.InfoLevel)
	warnings, warned := observer.New(zapcore.WarnLevel)
	withNames(zap.New(zapcore.NewTee(all, warnings)), n.NameOf).With(zap.Stringer("exit_id", gone)).Info("",
		zap.Stringer("id", gone), zap.Stringer("via", types.PeerID(blank)), zap.Stringer("from", unknown), zap.Stringer("none", peer.ID("")),
		zap.String("holder", "given"), zap.Stringer("holder_id", gone))

	end := func(id peer.ID) string { return "…" + id.String()[len(id.String())-6:] }
	fields := logged.All()[0].ContextMap()
	for key, want := range map[string]string{"exit": "laptop", "name": "laptop", "via_name": end(blank), "from_name": end(unknown), "none_name": "<nil>", "holder": "given"} {
		if got := fmt.Sprint(fields[key]); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
	if warned.Len() > 0 {
		t.Error("a core got an entry below its level")
	}
}
