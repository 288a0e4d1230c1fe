package zones

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// papers is the entries of the zonerecords bucket that are no record sets, each by
// its key there. Any member can write them: they are well formed, but may not count.
type papers struct {
	charters map[string]*charter
	offers   map[string]*offer
	parts    map[string]*part
}

// part is a piece of an archive, and the member that has put it in the ledger.
type part struct {
	protocol.ZoneArchivePart
	carrier peer.ID
}

func newPapers() papers {
	return papers{map[string]*charter{}, map[string]*offer{}, map[string]*part{}}
}

// paperKey returns the key of such an entry of this node's.
func (s *Service) paperKey(zoneName string, kind uint16, name string) string {
	return protocol.RecordSetKey{Zone: zoneName, Writer: s.self.String(), Type: kind, Name: name}.String()
}

// takePaper follows one change of the ledger, and reports whether it was to such an entry.
func (s *Service) takePaper(key protocol.RecordSetKey, r blockchain.Record) bool {
	switch {
	case key.Type == protocol.CharterType && key.Name == "@":
		delete(s.papers.charters, r.Key)
		if c := s.readCharter(key.Zone, r.Owner, r.Value); c != nil && c.Handovers != nil {
			s.papers.charters[r.Key] = c
		}
	case key.Type == protocol.OfferType && key.Name == "@":
		delete(s.papers.offers, r.Key)
		if o := s.readOffer(key.Zone, r); o != nil {
			s.papers.offers[r.Key] = o
		}
	case key.Type == protocol.ArchiveType:
		delete(s.papers.parts, r.Key)
		if p := (&part{carrier: r.Owner}); r.Value.Unmarshal(&p.ZoneArchivePart) == nil {
			s.papers.parts[r.Key] = p
		}
	default:
		return false
	}
	return true
}
