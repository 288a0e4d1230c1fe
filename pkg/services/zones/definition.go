package zones

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/miekg/dns"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/text"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/blockchain/merge"
	"github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/zones/zone"
	"github.com/mudler/edgevpn/pkg/services/zones/zonefile"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/roster"
)

// definition is a zone's entry. It does not change once it is published.
type definition struct {
	protocol.Zone
	name  string // with no final dot
	key   zone.Key
	owner peer.ID
	text  blockchain.Data

	hashes []roster.ID // of the Handovers

	unlocked bool
	secrets  *secrets // nil unless this node is a server or an admin, and could read them
}

// readDefinition returns nil for text that is no definition of that owner's, or is of a later release.
func (s *Service) readDefinition(name string, owner peer.ID, text blockchain.Data) *definition {
	d := &definition{name: name, owner: owner, text: text}
	if text.Unmarshal(&d.Zone) != nil || d.Format != protocol.ZoneFormat && d.Format != protocol.ZoneHandedOver || policy.CheckZone(name, text) != nil {
		return nil
	}
	d.key, _ = zone.KeyOf(d.Origin()) // checked with the rest
	if d.Rollover != nil && (d.DNSKEY == nil || len(d.Rollover.Keys) == 0 || len(d.Rollover.Keys) >= maxSigningKeys) {
		d.Rollover = nil
	}
	if len(d.Handovers) == 0 {
		d.Handovers, d.Deleted = nil, false
	} else if d.hashes = s.checkHandovers(name, d.Handovers); d.hashes == nil || d.Handovers[len(d.hashes)-1].To != owner {
		return nil
	}
	return d
}

// isSameZone reports whether next is a later definition of d's zone.
func (d *definition) isSameZone(next *definition) bool {
	return sighting{Owner: d.owner, ID: d.ID, Handover: d.lastHandover()}.is(next)
}

// bars reports whether one of the zone's writers has lost its rights. The owner's include its grant, while there is a zone.
func (d *definition) bars(rights trust.ZoneRights, writer peer.ID) bool {
	return !rights.IsMember(writer) || writer == d.owner && !d.Deleted && !rights.MayOwn(writer, d.name)
}

// withWriter returns a definition in which a member is a writer too.
func (d *definition) withWriter(member peer.ID) *definition {
	wider := *d
	if !d.mayWrite(member) {
		wider.Writers = append(slices.Clone(d.Writers), member)
	}
	return &wider
}

// Origin returns the zone's name with its final dot.
func (d *definition) Origin() string { return d.name + "." }

func (d *definition) mayWrite(p peer.ID) bool { return p == d.owner || slices.Contains(d.Writers, p) }

// ParseName returns a zone's name in lower case, and with no final dot.
func ParseName(given string) (string, error) {
	name := strings.ToLower(strings.TrimSuffix(strings.TrimSpace(given), "."))
	if err := protocol.CheckZoneName(name); err != nil {
		return "", fail(ErrInvalid, "%.80q cannot be a zone: %w%s", given, err, text.Hint(given))
	}
	return name, nil
}

// The roles.
const (
	Writer types.ZoneRole = "writer" // changes records
	Server types.ZoneRole = "server" // holds the TSIG and DNSSEC keys
)

func holdersOf(r types.ZoneRole, z *protocol.Zone) *[]peer.ID {
	if r == Writer {
		return &z.Writers
	}
	return &z.Servers
}

// Plan describes a new zone.
type Plan struct {
	Name             string
	Writers, Servers []peer.ID
	// NameServers are whole names, for the NS records. The first is also the SOA's.
	NameServers []string
}

// Create makes this node the owner of a new zone, which has an SOA and NS records.
func (s *Service) Create(p Plan) (types.Zone, error) {
	d, err := s.newDefinition(p.Name)
	if err != nil {
		return types.Zone{}, err
	}
	for role, members := range map[types.ZoneRole][]peer.ID{Writer: p.Writers, Server: p.Servers} {
		for _, member := range members {
			if err := s.appoint(&d.Zone, role, member); err != nil {
				return types.Zone{}, err
			}
		}
	}
	var servers []string
	for _, name := range p.NameServers {
		servers = append(servers, dns.Fqdn(strings.TrimSpace(name)))
	}
	if servers == nil {
		servers = []string{protocol.Domain + "."}
	}
	origin := d.Origin()
	ns, nsErr := zonefile.ParseData(origin, dns.TypeNS, 3600, servers, origin)
	soa, soaErr := zonefile.ParseData(origin, dns.TypeSOA, 3600, []string{servers[0] + " hostmaster 1 300 60 1209600 60"}, origin)
	if err := cmp.Or(nsErr, soaErr); err != nil {
		return types.Zone{}, invalid(err)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	e := newEdit(newZoneState(d))
	if err := cmp.Or(e.put(origin, dns.TypeNS, with(nil, ns...)), e.put(origin, dns.TypeSOA, soa)); err != nil {
		return types.Zone{}, err
	}
	if err := s.establish(e); err != nil {
		return types.Zone{}, err
	}
	return s.Info(d.name)
}

func (s *Service) newDefinition(text string) (*definition, error) {
	const idLength = 12
	name, err := ParseName(text)
	if err != nil {
		return nil, err
	}
	d := &definition{name: name, owner: s.self, Zone: protocol.Zone{Format: protocol.ZoneFormat, ID: rand.Text()[:idLength], Created: time.Now().UnixMilli()}}
	d.key, _ = zone.KeyOf(d.Origin())
	return d, nil
}

// establish claims the zone that e was staged for, and fills it. Its serial is that of e's SOA.
func (s *Service) establish(e *edit) error {
	c := e.zoneState.definition
	if z := s.zoneStates[c.name]; z != nil && z.barred[z.owner] {
		return failure{s.frozen(z), ErrTaken}
	} else if z != nil {
		return fail(ErrTaken, "the zone %s exists already, and belongs to %s", c.name, s.describeMember(z.owner))
	}
	if !s.node.Trust().ZoneRights().MayOwn(s.self, c.name) {
		return fail(ErrDenied, "the network's policy does not grant %s to this node: an admin can, under grants.zones", c.name)
	}
	if parent := s.View(Everything).find(c.key); parent != nil && !s.invited(parent.definition, c) {
		return fail(ErrTaken, "%s lies in the zone %s: ask its owner, %s, to make this node a writer of that", c.name, parent.name, s.describeMember(parent.owner))
	}
	// The first owner may be gone, and its entry still hold the name.
	if gone, claim := s.deleted[c.name], s.claims[c.name]; gone != nil && gone.owner == s.self && claim != nil && claim.owner != s.self {
		c.Handovers = gone.Handovers
	}
	c.Serial, e.serial = uint64(*e.serial-uint32(len(e.staged))), nil
	if err := s.putDefinition(c.name, c.Zone); err != nil {
		return err
	}
	s.refresh()
	if e.zoneState = s.zoneStates[c.name]; e.zoneState == nil || e.zoneState.ID != c.ID {
		return fail(ErrTaken, "another member has just created the zone %s", c.name)
	}
	if _, err := s.commit(e); err != nil {
		return errors.Join(err, s.withdraw(c))
	}
	return nil
}

func (s *Service) putDefinition(name string, z protocol.Zone) error {
	value, err := blockchain.Marshal(z)
	if err != nil {
		return err
	}
	change := blockchain.Change{Bucket: protocol.ZonesBucket, Key: name, Value: value}
	if z.Handovers != nil {
		change.Bucket, change.Key = protocol.ZoneRecordsBucket, s.metadataKey(name, protocol.DefinitionType, "@")
	}
	// Taking over a writer's sets can use up our rate, which then allows the next write in a moment.
	const tries, pause = 5, 200 * time.Millisecond
	for try := 1; ; try++ {
		err = s.apply(change)
		if !errors.Is(err, merge.TooFast) || try == tries {
			return err
		}
		time.Sleep(pause)
	}
}

// open returns a zone's state, up to date.
func (s *Service) open(text string) (*zoneState, error) {
	name, err := ParseName(text)
	if err != nil {
		return nil, err
	}
	if s.refresh(); s.zoneStates[name] == nil {
		return nil, noZone(name)
	}
	return s.zoneStates[name], nil
}

func noZone(name string) error {
	return fail(ErrNotFound, "there is no zone %s: `edgevpn zone list` shows those that this node knows", name)
}

func (s *Service) owned(name string) (*zoneState, error) {
	b, err := s.open(name)
	if err == nil && b.barred[b.owner] {
		return nil, s.frozen(b)
	} else if err == nil && b.owner != s.self {
		return nil, fail(ErrDenied, "only the owner of %s can do that: run it on %s", b.name, s.describeMember(b.owner))
	}
	return b, err
}

// frozen says why nobody can do what a zone's owner could.
func (s *Service) frozen(z *zoneState) error {
	return fail(ErrDenied, "%s is frozen, because its owner, %s, is no member or has no grant for it: an admin can run `edgevpn zone handover %[1]s MEMBER`",
		z.name, s.describeMember(z.owner))
}

// amendment is a definition that its owner is changing.
type amendment struct {
	protocol.Zone
	secrets
	zoneState *zoneState
}

// amend changes a definition, and encrypts the secrets afresh to the servers that it then names.
func (s *Service) amend(name string, change func(*amendment) error) (types.Zone, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.owned(name)
	if err != nil {
		return types.Zone{}, err
	}
	err = s.rewrite(b, func(a *amendment) error {
		a.Serial++
		return change(a)
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return types.Zone{}, err
	}
	return s.Info(b.name)
}

// rewrite is amend for a caller that holds the lock, and that sees to the serial.
func (s *Service) rewrite(z *zoneState, change func(*amendment) error) (err error) {
	a := amendment{zoneState: z}
	if err := z.text.Unmarshal(&a.Zone); err != nil { // a deep copy
		return err
	}
	if a.secrets, err = s.unseal(z.definition); err != nil {
		return err
	}
	if err := s.distrustFormerReaders(&a); err != nil {
		return err
	}
	if err := change(&a); err != nil {
		return err
	}
	return s.enact(&a)
}

// enact makes an amendment this node's definition.
func (s *Service) enact(a *amendment) error {
	if err := s.seal(a); err != nil {
		return err
	}
	defer s.refresh()
	return s.putDefinition(a.zoneState.name, a.Zone)
}

// errUnchanged ends an amendment that has nothing to do.
var errUnchanged = errors.New("unchanged")

// Appoint gives a member a role in a zone of this node's.
func (s *Service) Appoint(name string, role types.ZoneRole, member peer.ID) (types.Zone, error) {
	return s.amend(name, func(a *amendment) error {
		if role == Writer && !a.zoneState.mayWrite(member) {
			a.Serial -= s.dormantPart(a.zoneState, member) // which Dismiss has added, and which is about to count by itself
		}
		return s.appoint(&a.Zone, role, member)
	})
}

func (s *Service) appoint(z *protocol.Zone, role types.ZoneRole, member peer.ID) error {
	switch holders := holdersOf(role, z); {
	case member == s.self || slices.Contains(*holders, member):
	case !protocol.HasPublicKey(member):
		return fail(ErrInvalid, "%s is no EdgeVPN node's ID: `edgevpn status` on that node shows it", member)
	case len(*holders) == protocol.MaxZoneMembers:
		return fail(ErrInvalid, "a zone can have %d %ss beside its owner: remove one first", protocol.MaxZoneMembers, role)
	default:
		*holders = append(*holders, member)
	}
	return nil
}
