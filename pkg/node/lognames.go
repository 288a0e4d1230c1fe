package node

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/reach"
)

// maxDeparted is how many names are kept of members that the ledger no longer lists.
const maxDeparted = 4096

// lastNames are what members have last called themselves. A member's record is gone by the time that its going is logged.
type lastNames struct {
	mu   sync.RWMutex
	byID map[peer.ID]string
}

func (l *lastNames) note(members map[peer.ID]reach.Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byID == nil || len(l.byID) > len(members)+maxDeparted {
		l.byID = map[peer.ID]string{}
	}
	for id, m := range members {
		l.byID[id] = m.Name
	}
}

func (l *lastNames) of(id peer.ID) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byID[id]
}

// NameOf returns what to call a key in a log: the name that an admin gave it, or its own, or else
// the end of its ID. It never waits for the ledger or the guard, which log while they are locked.
func (n *Node) NameOf(id peer.ID) string {
	var given, joined string
	own := n.lastNames.of(id)
	if n.guard != nil { // or else it is being made
		if given, joined = n.guard.RosterNames(id); id == n.guard.Self() {
			own = n.Name()
		}
	}
	text := id.String()
	return cmp.Or(given, strings.TrimSpace(own), joined, "…"+text[max(len(text)-6, 0):])
}

// withNames returns a logger that puts a member's name before each peer ID among an entry's fields.
func withNames(log *zap.Logger, nameOf func(peer.ID) string) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return namingCore{core, nameOf} }))
}

type namingCore struct {
	zapcore.Core
	nameOf func(peer.ID) string
}

func (c namingCore) With(fields []zapcore.Field) zapcore.Core {
	return namingCore{c.Core.With(c.named(fields)), c.nameOf}
}

func (c namingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

// Write has the core check the entry again, since it may be several with levels of their own.
func (c namingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	c.Core.Check(entry, nil).Write(c.named(fields)...)
	return nil
}

// named puts "name" before "id", "exit" before "exit_id" and "via_name" before "via", unless the entry has that field.
func (c namingCore) named(fields []zapcore.Field) (all []zapcore.Field) {
	for _, field := range fields {
		var id peer.ID
		switch value := field.Interface.(type) {
		case peer.ID:
			id = value
		case types.PeerID:
			id = peer.ID(value)
		}
		key, isPair := strings.CutSuffix(field.Key, "_id")
		if field.Key == "id" {
			key = "name"
		} else if !isPair {
			key += "_name"
		}
		if id != "" && !slices.ContainsFunc(fields, func(f zapcore.Field) bool { return f.Key == key }) {
			all = append(all, zap.String(key, c.nameOf(id)))
		}
		all = append(all, field)
	}
	return all
}
