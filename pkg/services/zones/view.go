package zones

import (
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/server"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
)

// seniority is how much earlier a node must have known one zone than another to
// believe itself, rather than their owners, about which came first.
const seniority = time.Minute

// snapshot is a zone at one moment. It never changes.
type snapshot struct {
	*definition
	service   *Service
	known     int64  // since when this node has, in Unix milliseconds
	period    uint32 // of its signatures; 0 if it is not signed
	serial    uint32
	ahead     bool // the serial is held above the ledger's
	frozen    bool // its owner has lost its rights
	offeredTo peer.ID
	signer    *zone.Signer
	zone      *zone.Zone // nil until its SOA has arrived
	conflicts []types.Conflict
	invalid   []string // the sets with records that other servers refuse
}

// Zone implements server.Authority.
func (e *snapshot) Zone() *zone.Zone { return e.zone }

// Key implements server.Authority.
func (e *snapshot) Key(name string) (key protocol.ZoneKey, secret []byte, found bool) {
	i := slices.IndexFunc(e.Keys, func(k protocol.ZoneKey) bool { return k.Name+"." == name })
	if i < 0 || e.secrets == nil {
		return key, nil, false
	}
	key, secret = e.Keys[i], e.secrets.TSIG[e.Keys[i].Name]
	// Who has lost its rights must not go on writing with the secret that it knows.
	key.Update = key.Update && !e.frozen && !hasFormerReader(e.Secrets, e.service.node.Trust().ZoneRights())
	return key, secret, len(secret) >= MinSecret
}

// Acceptance is how far a node's operator wants a zone served.
type Acceptance int

// The degrees of acceptance.
const (
	Unwanted Acceptance = iota
	Accepted
	Named // the operator gave exactly this zone's name
)

// Everything accepts any zone.
func Everything(string) Acceptance { return Accepted }

// Within accepts the zones at and below the domains, which are as ParseName returns them.
func Within(domains []string, name string) (a Acceptance) {
	for _, domain := range domains {
		if name == domain {
			return Named
		} else if rest, ok := strings.CutSuffix(name, domain); ok && strings.HasSuffix(rest, ".") {
			a = Accepted
		}
	}
	return a
}

// View is the zones that are served in one place.
type View struct {
	service *Service
	accept  func(name string) Acceptance
}

// View returns the zones that accept wants, and this node's own.
func (s *Service) View(accept func(name string) Acceptance) View { return View{s, accept} }

// find returns the zone that has a name, or nil. A zone inside another counts only if it stands against that.
func (v View) find(key zone.Key) (found *snapshot) {
	catalog, outer := *v.service.catalog.Load(), Unwanted
	for at := zone.Key(""); len(catalog) > 0 && len(at) < len(key); {
		at = key.Below(at)
		if catalog[at] == nil {
			continue
		}
		e := catalog[at].Load()
		acceptance := v.accept(e.name)
		if acceptance == Unwanted && e.owner != v.service.self {
			continue
		}
		if found == nil || acceptance == Named || v.service.stands(e, found, outer) {
			found, outer = e, acceptance
		}
	}
	return found
}

// invited reports whether the owner of inner has a right to that part of outer.
func (s *Service) invited(outer, inner *definition) bool {
	// Where the policy grants inner to others than outer's owner, it has spoken.
	return outer.mayWrite(inner.owner) || !s.node.Trust().ZoneRights().MayOwn(outer.owner, inner.name)
}

// stands reports whether inner keeps its names against outer: if it is invited, or came first.
// The ledger cannot tell which of two keys came first, and an owner can lie about it.
func (s *Service) stands(inner, outer *snapshot, outerAcceptance Acceptance) bool {
	switch lead := time.Duration(outer.known-inner.known) * time.Millisecond; {
	case s.invited(outer.definition, inner.definition):
		return true
	case lead.Abs() > seniority:
		return lead > 0
	}
	return outerAcceptance != Named && inner.Created < outer.Created
}

// Enclosing implements server.Zones.
func (v View) Enclosing(name string) server.Authority {
	key, _ := zone.KeyOf(name) // no zone has the empty key
	if e := v.find(key); e != nil {
		return e
	}
	return nil
}

// Respond answers a query into msg, unless no zone has the name. If the answer
// ends in an alias that leads out of the zone, it returns where.
func (v View) Respond(msg *dns.Msg, q dns.Question, dnssec bool) (onward string, found bool) {
	if len(*v.service.catalog.Load()) == 0 {
		return "", false
	}
	key, _ := zone.KeyOf(q.Name)
	e := v.find(key)
	if e == nil {
		return "", false
	}
	if q.Qtype == dns.TypeDS && key == e.key { // that is the parent's to answer
		above := key[:strings.LastIndexByte(string(key[:len(key)-1]), 0)+1]
		if parent := v.find(above); parent != nil && parent.zone != nil && parent.zone.Delegates(key) {
			e = parent
		}
	}
	if e.zone == nil {
		msg.Rcode = dns.RcodeServerFailure
		return "", true
	}
	return e.zone.Answer(msg, zone.Question{Name: q.Name, Key: key, Type: q.Qtype, DNSSEC: dnssec}, func(target zone.Key) bool {
		other := v.find(target)
		return other != nil && other.key == e.key
	}), true
}
