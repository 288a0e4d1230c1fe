package types

import "time"

// Zone describes a zone. It holds no secret.
type Zone struct {
	Name    string    `json:"name"`
	Owner   PeerID    `json:"owner"`
	Writers []PeerID  `json:"writers"` // beside the owner
	Servers []PeerID  `json:"servers"` // likewise
	Serial  uint32    `json:"serial"`
	Records int       `json:"records"`
	Keys    []ZoneKey `json:"keys"`
	// DS and DNSKEY are whole records, or empty if the zone is not signed.
	DS     string `json:"ds,omitempty"`
	DNSKEY string `json:"dnskey,omitempty"`
	// Rollover is there while the key of DS is being replaced.
	Rollover *Rollover `json:"rollover,omitempty"`
	// Replace names the TSIG keys that a former holder knows, and that are to be added again or removed.
	Replace []string `json:"replace,omitempty"`
	// Frozen says that the owner is no member, or has no grant for the zone. What it wrote is still served.
	Frozen bool `json:"frozen,omitempty"`
	// OfferedTo is the member that has yet to take up a handover.
	OfferedTo PeerID `json:"offered_to,omitempty"`
	// Inside names the zone that answers for these names instead, if there is one.
	Inside    string     `json:"inside,omitempty"`
	Conflicts []Conflict `json:"conflicts"` // the first 100
	// LeftBehind is only in the answer to a writer's removal, and only if that lost something.
	LeftBehind *LeftBehind `json:"left_behind,omitempty"`
}

// ZoneRecord is one record, with its name whole and its data as in a zone file.
type ZoneRecord struct {
	Name string `json:"name"`
	Type string `json:"type"`
	TTL  uint32 `json:"ttl"`
	Data string `json:"data"`
}

// Selection names a zone's records as people type them.
type Selection struct {
	Name string   `json:"name"`
	Type string   `json:"type"`
	Data []string `json:"data"`
	// TTL is for the whole set. Without it a set keeps its own, and a new one gets the default.
	TTL *uint32 `json:"ttl,omitempty"`
}

// Conflict is a write that was set aside for one made without sight of it.
type Conflict struct {
	Name   string       `json:"name"`
	Type   string       `json:"type"`
	Winner PeerID       `json:"winner"`
	Loser  PeerID       `json:"loser"`
	Lost   []ZoneRecord `json:"lost"` // none for a deletion
}

// Rollover tells the operator how to go on with a change of the signing key.
type Rollover struct {
	// DS and DNSKEY are the records of the new key.
	DS     string `json:"ds"`
	DNSKEY string `json:"dnskey"`
	// ReplaceAfter is when the parent can have that DS record in place of the old one.
	ReplaceAfter time.Time `json:"replace_after"`
	// FinishAfter is when no cache has records that only the old key has signed.
	FinishAfter time.Time `json:"finish_after"`
}

// LeftBehind is the writes of a removed writer that the owner could not take over.
type LeftBehind struct {
	Count int       `json:"count"`
	Sets  []LeftSet `json:"sets"` // the first 100
}

// LeftSet is a record set that is again as the other writers last wrote it.
type LeftSet struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Reason string `json:"reason"`
}

// Imported is the outcome of an import.
type Imported struct {
	Created bool   `json:"created"`
	Records int    `json:"records"` // in the file
	Changed int    `json:"changed"` // record sets
	Serial  uint32 `json:"serial"`
	// Notes say where the zone is not what the file says.
	Notes []string `json:"notes"`
}

// Endorsable is what waits for an admin's endorsement.
type Endorsable struct {
	Hashes []Hash `json:"hashes"`
	// Frozen names the zones whose owners' archives are among them.
	Frozen []string `json:"frozen"`
}

// ZoneRole is what an owner lets another member do: "writer" or "server".
type ZoneRole string

// Reserve is a zone's signing keys, as they are encrypted to the network's admins.
type Reserve struct {
	Sealed  *Sealed `json:"sealed"` // nil if there are none
	Purpose string  `json:"purpose"`
}

// ZoneKey is a TSIG key without its secret.
type ZoneKey struct {
	Name      string `json:"name"`
	Algorithm string `json:"algorithm"`
	Update    bool   `json:"update"`
	Transfer  bool   `json:"transfer"`
}

// Sealed is a secret that only some members can read.
type Sealed struct {
	Box  []byte            `json:"box"`
	Keys map[string][]byte `json:"keys"` // the box's key, encrypted to each peer ID
}

// NewZone asks for a zone. Members are given by name or peer ID.
type NewZone struct {
	Name        string   `json:"name"`
	Writers     []string `json:"writers,omitempty"`
	Servers     []string `json:"servers,omitempty"`
	NameServers []string `json:"name_servers,omitempty"`
}

// NewZoneKey is a TSIG key. The caller makes the secret, because no answer ever holds one.
type NewZoneKey struct {
	ZoneKey
	Secret []byte `json:"secret"`
}

// ZoneHandover asks for a zone to go to a member, which is given by name or peer ID.
type ZoneHandover struct {
	Member string `json:"member"`
	// These are for an admin's handover, and are as in pkg/services/zones.
	Reserve *Sealed `json:"reserve,omitempty"`
	NewKey  bool    `json:"new_key,omitempty"`
}
