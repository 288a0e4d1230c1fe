package standin

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"maps"
	"reflect"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Entry is a value, bare or signed.
type Entry struct {
	Value     string
	Owner     string
	Version   uint64
	UpdatedAt int64
	Deleted   bool
	Sig       []byte
}

type fields Entry

// MarshalJSON writes a bare entry as a string.
func (e Entry) MarshalJSON() ([]byte, error) {
	if e.Owner == "" && len(e.Sig) == 0 && e.Version == 0 && !e.Deleted {
		return json.Marshal(e.Value)
	}
	return json.Marshal(fields(e))
}

// UnmarshalJSON reads both forms.
func (e *Entry) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &e.Value)
	}
	return json.Unmarshal(text, (*fields)(e))
}

func (e Entry) signedBytes(bucket, key string) (b []byte) {
	text := func(s string) { b = append(binary.BigEndian.AppendUint64(b, uint64(len(s))), s...) }
	text(bucket)
	text(key)
	text(e.Owner)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, e.Version), uint64(e.UpdatedAt))
	if b = append(b, 0); e.Deleted {
		b[len(b)-1] = 1
	}
	text(e.Value)
	return b
}

// Verifies reports whether the entry's owner signed it.
func (e Entry) Verifies(bucket, key string) bool {
	owner, _ := peer.Decode(e.Owner)
	public, err := owner.ExtractPublicKey()
	if err != nil {
		return false
	}
	valid, _ := public.Verify(e.signedBytes(bucket, key), e.Sig)
	return valid
}

// Storage holds entries by bucket and key.
type Storage map[string]map[string]Entry

// with returns a changed copy. The zero entry removes the key.
func (s Storage) with(bucket, key string, e Entry) Storage {
	next := maps.Clone(s)
	next[bucket] = map[string]Entry{key: e}
	for other, held := range s[bucket] {
		if other != key {
			next[bucket][other] = held
		}
	}
	if e.Value == "" && !e.Deleted {
		delete(next[bucket], key)
	}
	return next
}

// Block is the whole ledger. It is never changed in place.
type Block struct {
	Index     int
	Timestamp string
	Storage   Storage
	Hash      string
	PrevHash  string
}

// Checksum returns what Hash should be.
func (b Block) Checksum() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d%s%v%s", b.Index, b.Timestamp, b.Storage, b.PrevHash)))
}

func (b Block) next(s Storage) Block {
	next := Block{Index: b.Index + 1, Timestamp: time.Now().UTC().String(), Storage: s, PrevHash: b.Hash}
	next.Hash = next.Checksum()
	return next
}

// Block returns the current block.
func (n *Node) Block() Block {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.block
}

// Get returns a key's value, or "".
func (n *Node) Get(bucket, key string) string { return n.Block().Storage[bucket][key].Value }

// Sign returns e as this node's latest word on a key.
func (n *Node) Sign(bucket, key string, e Entry) Entry {
	e.Owner, e.Version, e.UpdatedAt = n.ID().String(), max(e.Version+1, uint64(time.Now().UnixNano())), time.Now().Unix()
	e.Sig, _ = n.Host.Peerstore().PrivKey(n.ID()).Sign(e.signedBytes(bucket, key)) // Ed25519 cannot fail
	return e
}

// Put writes the JSON of a value once.
func (n *Node) Put(bucket, key string, value any) {
	text, _ := json.Marshal(value) // tests pass plain types
	n.write(bucket, key, string(text))
}

// Delete removes a key once.
func (n *Node) Delete(bucket, key string) { n.write(bucket, key, "") }

// Announce writes a value again whenever the ledger has lost it.
func (n *Node) Announce(bucket, key string, value any) {
	text, _ := json.Marshal(value) // as in Put
	n.mu.Lock()
	n.announced[[2]string{bucket, key}] = string(text)
	n.mu.Unlock()
	n.reannounce()
}

func (n *Node) reannounce() {
	n.mu.Lock()
	announced := maps.Clone(n.announced)
	n.mu.Unlock()
	for name, value := range announced {
		n.write(name[0], name[1], value)
	}
}

func (n *Node) write(bucket, key, value string) {
	n.mu.Lock()
	held, e := n.block.Storage[bucket][key], Entry{Value: value}
	if held.Value == value {
		n.mu.Unlock()
		return
	}
	if n.config.Mode != "off" {
		e = n.Sign(bucket, key, Entry{Value: value, Version: held.Version, Deleted: value == ""})
	}
	block := n.block.next(n.block.Storage.with(bucket, key, e))
	n.block = block
	n.mu.Unlock()
	n.Publish(block)
}

func (n *Node) receive(in Block) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.config.Mode == "off" {
		if cmp.Or(cmp.Compare(in.Index, n.block.Index), cmp.Compare(in.Hash, n.block.Hash)) > 0 {
			n.block = in
		}
		return
	}
	merged, changed := n.block.Storage, false
	for bucket, entries := range in.Storage {
		for key, e := range entries {
			held, exists := n.block.Storage[bucket][key]
			take := !exists || e.Version > held.Version
			if _, owned := ownerOf(bucket, key, e); owned {
				take = n.config.Mode == "observe" || n.allows(bucket, key, e)
			}
			if take && !reflect.DeepEqual(e, held) {
				merged, changed = merged.with(bucket, key, e), true
			}
		}
	}
	if changed {
		n.block = n.block.next(merged)
	}
}

// ownerOf returns the peer that must own an entry, if its bucket is owned.
func ownerOf(bucket, key string, e Entry) (owner string, owned bool) {
	switch bucket {
	case "machines", "services", "files":
		var named struct{ PeerID string }
		_ = json.Unmarshal([]byte(e.Value), &named) // then it names nobody
		return named.PeerID, true
	case "users", "healthcheck", "egress":
		return key, true
	case "dns":
		return e.Owner, true
	}
	return "", false
}

// allows applies the rules of enforce to an entry of an owned bucket.
func (n *Node) allows(bucket, key string, e Entry) bool {
	held, exists := n.block.Storage[bucket][key]
	named, _ := ownerOf(bucket, key, e)
	free := holderOf(bucket, key, held) == e.Owner || n.expired(n.block, bucket, key)
	switch {
	case !e.Verifies(bucket, key):
		return false
	case e.Deleted:
		return exists && e.Version > held.Version && free
	case named != e.Owner:
		return false
	case !exists || held.Deleted:
		return !exists || e.Version > held.Version
	}
	return free && cmp.Or(cmp.Compare(e.Version, held.Version), cmp.Compare(e.Owner, held.Owner), bytes.Compare(e.Sig, held.Sig)) > 0
}

func holderOf(bucket, key string, e Entry) string {
	named, _ := ownerOf(bucket, key, e)
	return cmp.Or(e.Owner, named)
}

func (n *Node) expired(b Block, bucket, key string) bool {
	e := b.Storage[bucket][key]
	if bucket == "healthcheck" {
		return time.Since(time.Unix(e.UpdatedAt, 0)) > n.config.Window
	}
	return !n.live(b, holderOf(bucket, key, e))
}

func (n *Node) live(b Block, owner string) bool {
	var beat time.Time
	return json.Unmarshal([]byte(b.Storage["healthcheck"][owner].Value), &beat) == nil && time.Since(beat) < n.config.Window
}

// Live reports whether the node holds a recent heartbeat of p.
func (n *Node) Live(p peer.ID) bool { return n.live(n.Block(), p.String()) }

// reap has the leader delete what has expired.
func (n *Node) reap() {
	rank := func(id string) uint32 {
		hash := fnv.New32a()
		hash.Write([]byte(id))
		return hash.Sum32()
	}
	b := n.Block()
	for id := range b.Storage["healthcheck"] {
		if n.config.Mode == "off" || n.live(b, id) && rank(id) > rank(n.ID().String()) {
			return
		}
	}
	for bucket, entries := range b.Storage {
		for key, e := range entries {
			if _, owned := ownerOf(bucket, key, e); owned && n.expired(b, bucket, key) {
				n.Delete(bucket, key)
			}
		}
	}
}
