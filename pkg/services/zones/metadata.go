package zones

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// metadata is the entries of the zonerecords bucket that are no record sets, each by
// its key there. Any member can write them: they are well formed, but may not count.
type metadata struct {
	definitions map[string]*definition
	offers      map[string]*offer
	parts       map[string]*part
}

// part is a piece of an archive, and the member that has put it in the ledger.
type part struct {
	protocol.ZoneArchivePart
	carrier peer.ID
}

func newMetadata() metadata {
	return metadata{map[string]*definition{}, map[string]*offer{}, map[string]*part{}}
}

// metadataKey returns the key of such an entry of this node's.
func (s *Service) metadataKey(zoneName string, kind uint16, name string) string {
	return protocol.RecordSetKey{Zone: zoneName, Writer: s.self.String(), Type: kind, Name: name}.String()
}

// takeMetadata follows one change of the ledger, and reports whether it was to such an entry.
func (s *Service) takeMetadata(key protocol.RecordSetKey, r blockchain.Record) bool {
	switch {
	case key.Type == protocol.DefinitionType && key.Name == "@":
		delete(s.metadata.definitions, r.Key)
		if d := s.readDefinition(key.Zone, r.Owner, r.Value); d != nil && d.Handovers != nil {
			s.metadata.definitions[r.Key] = d
		}
	case key.Type == protocol.OfferType && key.Name == "@":
		delete(s.metadata.offers, r.Key)
		if o := s.readOffer(key.Zone, r); o != nil {
			s.metadata.offers[r.Key] = o
		}
	case key.Type == protocol.ArchiveType:
		delete(s.metadata.parts, r.Key)
		if p := (&part{carrier: r.Owner}); r.Value.Unmarshal(&p.ZoneArchivePart) == nil {
			s.metadata.parts[r.Key] = p
		}
	default:
		return false
	}
	return true
}
