package reach

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node/state"
)

// KnownPeersFile is the file in a state slot that holds members' addresses.
const KnownPeersFile = "peers.json"

const (
	knownVersion = 1
	maxKnown     = 256
	// The file is written at once after a change, but a busy network's only so often.
	saveEvery, saveBurst = time.Minute, 8
	saveSpacing          = 250 * time.Millisecond
)

// known is a member as the file holds it.
type known struct {
	ID     peer.ID  `json:"id"`
	Addrs  []string `json:"addrs,omitempty"`
	Worked []string `json:"worked,omitempty"`
	Relay  bool     `json:"relay,omitempty"`
	Missed int      `json:"missed,omitempty"`
}

// ParseAddrs returns those of a peer's addresses that can be dialled, up to a limit.
func ParseAddrs(texts []string) (addrs []ma.Multiaddr) {
	for _, text := range texts[:min(len(texts), maxAddrs)] {
		if addr, err := ma.NewMultiaddr(text); err == nil && CheckDialable(addr) == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// FormatAddrs is the reverse of ParseAddrs.
func FormatAddrs(addrs []ma.Multiaddr) (texts []string) {
	for _, addr := range addrs {
		texts = append(texts, addr.String())
	}
	return texts
}

func (b *addressBook) load(c Config) error {
	peers, _, err := state.Load[[]known](c.State, KnownPeersFile, knownVersion)
	if errors.Is(err, state.ErrDamaged) {
		c.Logger.Warn("the remembered peers are unreadable, and will be found afresh", zap.Error(err))
	} else if err != nil {
		return err
	}
	for _, k := range slices.Backward(peers[:min(len(peers), maxKnown)]) {
		if k.ID == b.self || k.ID == "" {
			continue
		}
		entry := b.contactLocked(k.ID)
		entry.Advert, entry.worked = Advert{ParseAddrs(k.Addrs), k.Relay}, ParseAddrs(k.Worked)
		entry.member, entry.remembered, entry.missed, entry.touched = true, true, k.Missed, time.Now()
		entry.refresh()
	}
	return nil
}

// known lists the members worth remembering, the most recently linked first.
func (b *addressBook) known() (peers []known) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range b.newestFirstLocked(slices.Collect(maps.Keys(b.contacts))) {
		if c := b.contacts[p]; c.member && p != b.self && len(c.Addrs)+len(c.worked) > 0 && len(peers) < maxKnown {
			peers = append(peers, known{p, FormatAddrs(c.Addrs), FormatAddrs(c.worked), c.Relay, c.missed})
		}
	}
	return peers
}

// remember keeps the file up to date.
func (r *Reach) remember() {
	if r.config.State == nil {
		return
	}
	changed, stop := r.changed.Watch()
	defer stop()
	var saved []known
	writes, failing := rate.NewLimiter(rate.Every(saveEvery), saveBurst), false
	for closing := false; !closing; {
		select {
		case <-changed:
		case <-r.ctx.Done():
		}
		closing = r.ctx.Err() != nil
		pause := saveSpacing
		if peers := r.addressBook.known(); len(peers) > 0 && !reflect.DeepEqual(peers, saved) {
			err := state.Save(r.config.State, KnownPeersFile, knownVersion, peers)
			if err == nil {
				saved = peers
			} else if !failing {
				r.log.Warn("cannot remember the peers' addresses", zap.Error(err))
			}
			failing, pause = err != nil, max(pause, writes.Reserve().Delay())
		}
		wake.Sleep(r.ctx, pause)
	}
}
