package replication

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// chords is how many members a node picks besides its successor. Others
	// pick it as often, which makes about eight neighbours.
	chords       = 3
	usualStreams = 2 * (1 + chords)
	// maxNewcomers bounds our streams to connected peers that the ledger does not know to be live.
	maxNewcomers = 8
	// maxOurs is the number of our streams at which we open none to such a peer.
	maxOurs = 1 + chords + maxNewcomers
	// maxInbound bounds the streams that others have opened. The oldest makes way, but for
	// maxJoining that have not yet had joinTime to learn of other members.
	maxInbound, maxJoining = 48, 36
	joinTime               = 5 * time.Second
	// minTenure is how long a stream is kept at least, so that a first exchange can finish.
	minTenure = 15 * time.Second

	// A peer that cannot be reached is tried again after a pause that doubles
	// up to shortPause and, once it has failed for shortPauses, up to longPause.
	minPause    = 250 * time.Millisecond
	shortPause  = 8 * time.Second
	shortPauses = 10 * time.Minute
	longPause   = 5 * time.Minute
	// maxLost former neighbours are tried for up to lostFor after they have
	// expired, so that the sides of a long partition find each other again.
	maxLost = 8
	lostFor = 7 * 24 * time.Hour
)

// Picker decides which streams a node opens. It does no I/O.
//
// The live members form a ring in the order of their peer IDs. Each keeps a
// stream to the next one that it can reach, which keeps the graph connected,
// and to a few that a hash of both IDs picks, which keeps its paths short. A
// member that comes or goes changes only a few of these choices.
type Picker struct {
	self     peer.ID
	failures map[peer.ID]*failure
	pace     pace

	// ring and ranked hold the others of live, as successors and as chords.
	live, ring, ranked []peer.ID
	connected          []peer.ID // at the last plan
}

// failure is a peer that we want and cannot reach.
type failure struct {
	since, retry time.Time
	pause        time.Duration
}

// View is what a plan is made from.
type View struct {
	Now       time.Time
	Live      []peer.ID // sorted
	Connected []peer.ID
	Streams   []Stream
	Opening   map[peer.ID]time.Time // the streams that are being opened, and since when
	Joining   bool                  // no exchange has finished yet
}

// Stream describes the stream to a neighbour.
type Stream struct {
	Peer    peer.ID
	Ours    bool // we opened it
	Trusted bool // the peer is configured or remembered
	Since   time.Time
}

// NewPicker returns the picker for a node.
func NewPicker(self peer.ID) *Picker { return &Picker{self: self, failures: map[peer.ID]*failure{}} }

// Plan returns the peers to open a stream to, and those whose stream to close.
func (k *Picker) Plan(v View) (open, drop []peer.ID) {
	k.rank(v.Live)
	streams := map[peer.ID]bool{}
	for _, s := range v.Streams {
		if streams[s.Peer] = true; v.Now.Sub(s.Since) >= minTenure {
			delete(k.failures, s.Peer)
		}
	}
	for _, p := range v.Connected {
		if f := k.failures[p]; f != nil && !slices.Contains(k.connected, p) {
			f.retry = v.Now // it has just come back
		}
	}
	k.connected = v.Connected

	reachable := func(p peer.ID) bool { return streams[p] || k.failures[p] == nil }
	wanted := pick(nil, k.ring, 1, reachable)
	wanted = pick(wanted, k.ranked, chords, reachable)
	wanted = append(wanted, k.newcomers(v)...)
	if v.Joining && !slices.ContainsFunc(v.Streams, Stream.anchors) {
		// A stream that was cut early may have told us who is live, and not where any of them is.
		wanted = pick(wanted, v.Connected[:min(len(v.Connected), maxNewcomers)], 1, reachable)
	}
	k.forgetFailures(v.Now, wanted)
	for _, p := range slices.Sorted(maps.Keys(k.failures)) {
		if !slices.Contains(wanted, p) && !streams[p] && !k.isLive(p) {
			wanted = append(wanted, p)
		}
	}

	for _, p := range wanted {
		if f := k.failures[p]; !streams[p] && (f == nil || !v.Now.Before(f.retry)) {
			open = append(open, p)
		}
	}
	// While picks wait for their turn, the streams that they will replace hold the network together.
	waiting := slices.ContainsFunc(open, func(p peer.ID) bool { return k.failures[p] == nil })
	return k.pace.allow(v, open), surplus(v, wanted, waiting && len(v.Streams) <= usualStreams)
}

// pick adds candidates to wanted, in order, until it has added n reachable
// ones. Those that it passes over stay wanted, for when they can be reached.
func pick(wanted, candidates []peer.ID, n int, reachable func(peer.ID) bool) []peer.ID {
	for _, p := range candidates {
		if n == 0 {
			break
		}
		if !slices.Contains(wanted, p) {
			if wanted = append(wanted, p); reachable(p) {
				n--
			}
		}
	}
	return wanted
}

// newcomers are connected but not live: new members, or ones from across a partition.
func (k *Picker) newcomers(v View) (newcomers []peer.ID) {
	// A newcomer is live in a moment, but its stream stays for minTenure. A node that hundreds
	// join by must leave room for the streams that they open themselves.
	room, has := maxOurs-len(v.Opening), map[peer.ID]bool{}
	for _, s := range v.Streams {
		if has[s.Peer] = true; s.Ours {
			room--
		}
	}
	for _, p := range v.Connected {
		if !k.isLive(p) && len(newcomers) < maxNewcomers && (has[p] || len(newcomers) < room) {
			newcomers = append(newcomers, p)
		}
	}
	return newcomers
}

func (k *Picker) isLive(p peer.ID) bool {
	_, live := slices.BinarySearch(k.live, p)
	return live
}

// forgetFailures keeps those that are still wanted, and the latest few that have expired.
func (k *Picker) forgetFailures(now time.Time, wanted []peer.ID) {
	var lost []peer.ID
	for p, f := range k.failures {
		switch {
		case slices.Contains(wanted, p):
		case k.isLive(p) && now.Sub(f.since) > minTenure || now.Sub(f.since) > lostFor:
			delete(k.failures, p)
		default:
			lost = append(lost, p)
		}
	}
	slices.SortFunc(lost, func(a, b peer.ID) int {
		return cmp.Or(k.failures[b].since.Compare(k.failures[a].since), cmp.Compare(a, b))
	})
	for _, p := range lost[min(len(lost), maxLost):] {
		delete(k.failures, p)
	}
}

// surplus lists our streams that are no longer wanted, unless keepOurs, and the others' beyond the limit.
func surplus(v View, wanted []peer.ID, keepOurs bool) (drop []peer.ID) {
	var joining, others []peer.ID
	oldestFirst := func(a, b Stream) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Peer, b.Peer)) }
	for _, s := range slices.SortedFunc(slices.Values(v.Streams), oldestFirst) {
		switch age := v.Now.Sub(s.Since); {
		case slices.Contains(wanted, s.Peer), s.Ours && (keepOurs || age < minTenure):
		case s.Ours:
			drop = append(drop, s.Peer)
		case age < joinTime && len(joining) < maxJoining:
			joining = append(joining, s.Peer)
		default:
			others = append(others, s.Peer)
		}
	}
	slices.Reverse(others)
	inbound := slices.Concat(joining, others)
	return append(drop, inbound[min(len(inbound), maxInbound):]...)
}

func (k *Picker) rank(live []peer.ID) {
	if slices.Equal(live, k.live) {
		return
	}
	i, found := slices.BinarySearch(live, k.self)
	after := live[i:]
	if found {
		after = after[1:]
	}
	k.live, k.ring = live, slices.Concat(after, live[:i])
	scores := make(map[peer.ID]uint64, len(live))
	for _, p := range k.ring {
		sum := sha256.Sum256([]byte(k.self + p))
		scores[p] = binary.BigEndian.Uint64(sum[:])
	}
	k.ranked = slices.SortedFunc(slices.Values(k.ring), func(a, b peer.ID) int { return cmp.Compare(scores[a], scores[b]) })
}

// Failed notes that a stream to a peer could not be opened.
func (k *Picker) Failed(p peer.ID, now time.Time) {
	f := k.failures[p]
	if f == nil {
		f = &failure{since: now}
		k.failures[p] = f
	}
	limit := shortPause
	if now.Sub(f.since) > shortPauses {
		limit = longPause
	}
	f.pause = min(max(2*f.pause, minPause), limit)
	f.retry = now.Add(f.pause)
}

// Ended notes that a stream has closed. One that did not last counts as a failure.
func (k *Picker) Ended(p peer.ID, since, now time.Time) {
	if now.Sub(since) < minTenure {
		k.Failed(p, now)
	}
}
