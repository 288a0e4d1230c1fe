package zones

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

const (
	archiveFile   = "zone-archives.json"
	archiveFormat = 1
	// maxArchiveSize bounds an archive once it is unpacked. It is well above what one member can have in the ledger.
	maxArchiveSize = 256 << 20
)

// archive is what one member had in one zone when it, or the zone's owner, lost its rights. It never changes.
// It is stored as gzip of JSON values: the header, and then an archivedSet for each entry.
type archive struct {
	archiveHeader
	packed     []byte
	hash       roster.ID
	definition *definition // nil unless the member was the owner
}

type archiveKey struct {
	Zone   string  `json:"zone"`
	ID     string  `json:"id"`
	Member peer.ID `json:"member"`
}

type archiveHeader struct {
	Format int `json:"format"`
	archiveKey
	// Round counts how often that has happened.
	Round      uint64          `json:"round"`
	Definition blockchain.Data `json:"charter,omitempty"`
}

type archivedSet struct {
	Name    string             `json:"name"` // as in the entry's key
	Type    uint16             `json:"type"`
	Version uint64             `json:"version"`
	Set     protocol.RecordSet `json:"set"`
}

func (d *definition) archiveKey(member peer.ID) archiveKey { return archiveKey{d.name, d.ID, member} }

func hashArchive(packed []byte) roster.ID {
	return sha256.Sum256(slices.Concat([]byte("edgevpn zone archive\x00"), packed))
}

// pack returns the archive of a writer's part of a zone state.
func (z *zoneState) pack(writer peer.ID, round uint64) []byte {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	encoder := json.NewEncoder(zip) // none of this fails: the types are plain, and the writer is memory
	header := archiveHeader{Format: archiveFormat, archiveKey: z.archiveKey(writer), Round: round}
	if writer == z.owner {
		header.Definition = z.text
	}
	_ = encoder.Encode(header)
	if tally, has := z.tallies[writer]; has {
		_ = encoder.Encode(archivedSet{Name: "@", Type: protocol.TallyType, Set: tally})
	}
	for _, name := range slices.Sorted(maps.Keys(z.drafts)) {
		for _, d := range z.drafts[name] {
			if d.writer == writer {
				_ = encoder.Encode(archivedSet{z.relative(name), d.kind, d.version, d.recordSet(z.ID)})
			}
		}
	}
	_ = zip.Close()
	return packed.Bytes()
}

// unpack returns an archive's header, and the decoder of its sets.
func unpack(packed []byte) (header archiveHeader, sets *json.Decoder, err error) {
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return header, nil, err
	}
	sets = json.NewDecoder(io.LimitReader(zip, maxArchiveSize))
	if err = sets.Decode(&header); err == nil && header.Format != archiveFormat {
		err = errors.New("it is of a later release")
	}
	return header, sets, err
}

func (s *Service) readArchive(packed []byte) (*archive, error) {
	header, _, err := unpack(packed)
	if err != nil {
		return nil, err
	}
	a := &archive{archiveHeader: header, packed: packed, hash: hashArchive(packed)}
	if d := s.readDefinition(a.Zone, a.Member, a.Definition); d != nil && d.ID == a.ID {
		a.definition = d
	}
	return a, nil
}

// fill gives a zone state the archive's sets, as if the ledger had them.
func (a *archive) fill(z *zoneState) {
	_, sets, err := unpack(a.packed)
	for err == nil {
		var set archivedSet
		if err = sets.Decode(&set); err == nil {
			value, _ := blockchain.Marshal(set.Set) // every RecordSet has an encoding
			z.take(protocol.RecordSetKey{Type: set.Type, Name: set.Name}, blockchain.Record{Owner: a.Member, Version: set.Version, Value: value})
		}
	}
}

// archives is the archives that a node keeps. They have a file of their own, because they are large and seldom change.
type archives struct {
	dir     *state.Dir
	changed bool // since they were saved
	best    map[archiveKey]*archive
	// endorsed has those of them that were endorsed when the rights were last read.
	endorsed map[roster.ID]bool
}

func (s *Service) loadArchives() error {
	s.archives = archives{dir: s.node.State(), best: map[archiveKey]*archive{}}
	stored, _, err := state.Load[[][]byte](s.archives.dir, archiveFile, archiveFormat)
	if err != nil && !errors.Is(err, state.ErrDamaged) {
		return err
	}
	for _, packed := range stored {
		a, damage := s.readArchive(packed)
		if err = errors.Join(err, damage); damage == nil {
			s.archives.best[a.archiveKey] = a
		}
	}
	if err != nil {
		s.log.Warn("the archives of zones are damaged, and are fetched afresh from the ledger", zap.Error(err))
	}
	return nil
}

func (k *archives) save() error {
	if !k.changed {
		return nil
	}
	var all [][]byte
	for _, a := range k.best {
		all = append(all, a.packed)
	}
	err := state.Save(k.dir, archiveFile, archiveFormat, all)
	k.changed = err != nil
	return err
}

func (k *archives) forget(name, id string) {
	before := len(k.best)
	maps.DeleteFunc(k.best, func(key archiveKey, _ *archive) bool { return key.Zone == name && key.ID == id })
	k.changed = k.changed || len(k.best) != before
}

// relative returns a name of the zone as the ledger's keys have it.
func (d *definition) relative(name string) string {
	if name == d.Origin() {
		return "@"
	}
	return strings.TrimSuffix(name, "."+d.Origin())
}
