package protocol

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
)

const (
	// ZoneFormat is the version of Zone, and of the record sets that belong to one.
	ZoneFormat = 1
	// ZoneHandedOver is the format of a zone's entry in the zones bucket once another member
	// owns the zone. Releases that know of no handovers do not read it, and so stop serving it.
	ZoneHandedOver = 2
	// MaxZoneHandovers bounds the handovers of a zone in a row that no admin made.
	MaxZoneHandovers = 64
	// MaxZoneMembers bounds a zone's writers, and its servers.
	MaxZoneMembers = 32
	// MaxZoneKeys bounds a zone's TSIG keys.
	MaxZoneKeys = 64
	// TallyType is the type, at the apex, of a writer's RecordSet that has no records and only adds to the serial.
	TallyType = 255
)

// These types are reserved in the DNS. In the zonerecords bucket they mark entries that
// are no record sets, which every release replicates and keeps to their writer.
const (
	DefinitionType = 61440 // the Zone of a member to which it was handed
	OfferType      = 61441 // a ZoneOffer
	ArchiveType    = 61442 // a ZoneArchivePart
)

// Zone is a value of the zones bucket: what an owner says about its zone.
type Zone struct {
	Format int `json:"format"`
	// ID tells the zone from earlier and rival ones of the same name.
	ID      string `json:"id"`
	Created int64  `json:"created"` // Unix milliseconds, on the owner's word
	// Serial is the part of the SOA serial that the record sets do not account for.
	Serial uint64 `json:"serial"`
	// The owner is both a writer and a server, and is in neither list.
	Writers []peer.ID `json:"writers,omitempty"`
	Servers []peer.ID `json:"servers,omitempty"`
	Keys    []ZoneKey `json:"keys,omitempty"`
	DNSKEY  []byte    `json:"dnskey,omitempty"` // the public key of a signed zone
	Secrets *Sealed   `json:"secrets,omitempty"`
	// Reserve has the signing keys alone, for the admins of a managed network.
	Reserve  *Sealed       `json:"reserve,omitempty"`
	Rollover *ZoneRollover `json:"rollover,omitempty"`
	// Replace names the TSIG keys that were destroyed, or no longer allow updates, because a former holder knows them.
	Replace []string `json:"replace,omitempty"`

	// These are only in an entry of DefinitionType.
	Handovers []ZoneHandover `json:"handovers,omitempty"`
	Deleted   bool           `json:"deleted,omitempty"`
}

// ZoneRollover is a change of the signing key. While it lasts, all keys are published and all sign.
type ZoneRollover struct {
	Keys [][]byte `json:"keys"` // the public keys after Zone.DNSKEY; the last one stays
	// These are the Unix seconds from which no cache has the keys, or any records, without the last key.
	Published int64 `json:"published"`
	Signed    int64 `json:"signed"`
}

// ZoneHandover gives a zone to another member. An owner signs it. An admin endorses its hash instead.
type ZoneHandover struct {
	Zone string  `json:"zone"`
	ID   string  `json:"id"`   // that the zone has in the zones bucket
	From peer.ID `json:"from"` // the owner, or the node on which the admin acted
	To   peer.ID `json:"to"`
	Time int64   `json:"time"` // Unix milliseconds
	// Turn counts the handovers that admins have made. An owner's has none.
	Turn uint64 `json:"turn,omitempty"`
	// After is the hash of the handover that made From the owner, if one did.
	After string `json:"after,omitempty"`
	Sig   []byte `json:"sig,omitempty"`
}

// ZoneOffer is a handover that the new owner has yet to take up.
type ZoneOffer struct {
	Zone      string         `json:"zone"`      // Zone.ID
	Handovers []ZoneHandover `json:"handovers"` // the offered one last
	// Serial is how far the zone had got. The new owner waits until it has as much.
	Serial uint64  `json:"serial"`
	Keys   *Sealed `json:"keys,omitempty"` // the signing keys
}

// ZoneArchivePart is a piece of the copy of what a member had in a zone when it lost its rights.
type ZoneArchivePart struct {
	Zone    string `json:"zone"`    // Zone.ID
	Archive string `json:"archive"` // the hash of the whole, which an admin endorses
	Part    int    `json:"part"`    // from 0
	Data    []byte `json:"data"`
}

// ZoneKey is a TSIG key without its secret.
type ZoneKey = types.ZoneKey

// Sealed is a secret that only some members can read.
type Sealed = types.Sealed

// RecordSetKey is a key of the zonerecords bucket. Each writer has keys of its
// own, so no member can overwrite another's, and readers pick among them.
type RecordSetKey struct {
	Zone   string // as in the zones bucket
	Writer string // a peer ID
	Type   uint16
	Name   string // relative to Zone, in lower case; "@" is the apex
}

// String returns the key as the ledger has it.
func (k RecordSetKey) String() string {
	return k.Zone + ":" + k.Writer + ":" + strconv.Itoa(int(k.Type)) + ":" + k.Name
}

// ParseRecordSetKey is the inverse of RecordSetKey.String.
func ParseRecordSetKey(key string) (RecordSetKey, error) {
	zone, rest, _ := strings.Cut(key, ":")
	writer, rest, _ := strings.Cut(rest, ":")
	if number, name, _ := strings.Cut(rest, ":"); name != "" && !strings.HasPrefix(number, "0") {
		if kind, err := strconv.ParseUint(number, 10, 16); err == nil {
			return RecordSetKey{zone, writer, uint16(kind), name}, nil
		}
	}
	return RecordSetKey{}, errors.New("the key must be ZONE:WRITER:TYPE:NAME; use `edgevpn zone record`")
}

// RecordSet is a value of the zonerecords bucket: one writer's last word on the
// records of one name and type.
type RecordSet struct {
	Zone string   `json:"zone"` // Zone.ID
	TTL  uint32   `json:"ttl,omitempty"`
	Data [][]byte `json:"data,omitempty"` // each record's RDATA, uncompressed; none for a deleted set
	// Count grows with every write, and is this entry's part of the SOA serial.
	Count uint64 `json:"count"`
	// Seen has, by peer ID, the versions of other writers' entries that this one replaces.
	Seen map[string]uint64 `json:"seen,omitempty"`
	// Marks has, by peer ID, the least that other writers' parts of the serial can be. Only a tally has it.
	Marks map[string]uint64 `json:"marks,omitempty"`
}

// The slash is for classless reverse zones (RFC 2317).
var zoneName = regexp.MustCompile(`^[a-z0-9_/-]{1,63}(\.[a-z0-9_/-]{1,63})*$`)

// CheckZoneName reports what keeps name from being a key of the zones bucket.
func CheckZoneName(name string) error {
	switch {
	case len(name) > MaxNameLength || !zoneName.MatchString(name):
		return errors.New("a zone's name is a domain such as corp.example, with international labels in their xn-- form")
	case name == Domain || strings.HasSuffix(name, "."+Domain):
		return fmt.Errorf("%s holds the members' own names: choose another domain, or use `edgevpn dns add`", Domain)
	}
	return nil
}
