package dns

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	ledgerpolicy "github.com/mudler/edgevpn/pkg/blockchain/policy"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// reader turns the entries of live owners into a Directory.
type reader struct {
	live      func(bucket string) []blockchain.Record
	self      peer.ID
	name      string // of self, if it has a tunnel
	network   protocol.NetworkID
	suffixes  []string
	tunnel    Tunnel                                                // may be nil
	granted   map[string]peer.ID                                    // the labels that a managed network's policy gives to members
	confirmed func(current map[peer.ID]string) map[peer.ID][]string // as trust.Guard.ConfirmedNames; may be nil
	machines  blockchain.Decoder[protocol.Machine]
	nodes     blockchain.Decoder[protocol.Node]
}

// inUse reads the entries of live owners. A label that waits for a member who is
// away counts too, so that nobody else answers under it.
func inUse(l *blockchain.Ledger) func(bucket string) []blockchain.Record {
	return func(bucket string) []blockchain.Record {
		if bucket == protocol.NamesBucket {
			return l.Holdings(bucket)
		}
		return l.Live(bucket)
	}
}

func (r *reader) directory() *Directory {
	labels := r.live(protocol.NamesBucket)
	owners := map[string]peer.ID{}
	for _, record := range labels {
		owners[record.Key] = ledgerpolicy.DeviceIn(record.Value).Or(record.Owner)
	}
	maps.Copy(owners, r.granted)
	d := &Directory{Directory: types.Directory{Suffixes: r.suffixes, Subnets: []netip.Prefix{protocol.DerivedPrefix(r.network)}}}
	if r.tunnel != nil {
		if subnet := r.tunnel.Subnet(); subnet.IsValid() {
			d.Subnets = append(d.Subnets, subnet)
		}
	}
	hosts := r.hosts()
	d.Hosts = nameHosts(hosts, labels, owners)
	r.addShortNames(d.Hosts, hosts)
	d.Names = r.withAliases(r.published(owners), d.Hosts)
	return d
}

// addShortNames gives the named hosts the names that an admin has confirmed for them.
func (r *reader) addShortNames(named []Host, asked map[peer.ID]Host) {
	if r.confirmed == nil {
		return
	}
	current := make(map[peer.ID]string, len(asked))
	for id, h := range asked {
		current[id] = h.Name
	}
	confirmed := r.confirmed(current)
	for i, h := range named {
		named[i].ShortNames = slices.DeleteFunc(confirmed[peer.ID(h.ID)], func(name string) bool { return name == "localhost" })
	}
}

// hosts returns the members with a tunnel, under the names that they ask for.
func (r *reader) hosts() map[peer.ID]Host {
	hosts := map[peer.ID]Host{}
	for record, machine := range r.machines.All(r.live(protocol.MachinesBucket)) {
		address, err := netip.ParseAddr(record.Key)
		if err != nil || machine == nil {
			continue
		}
		id := machine.Device.Or(record.Owner)
		h, isDevice := hosts[id], id != record.Owner
		h.Name = machine.Hostname
		// Such an address would lead to a neighbour on the LAN, or nowhere.
		if (isDevice || !machine.Withheld) && (r.tunnel == nil || !r.tunnel.OnLAN(address)) {
			h.Addresses = append(h.Addresses, address)
		}
		if _, seen := hosts[id]; isDevice && !seen {
			h.Addresses = append(h.Addresses, protocol.DerivedAddress(r.network, []byte(id)))
		}
		hosts[id] = h
	}
	add := func(id peer.ID, name string) {
		hosts[id] = Host{Name: name, Addresses: append(hosts[id].Addresses, protocol.DerivedAddress(r.network, []byte(id)))}
	}
	for record, member := range r.nodes.All(r.live(protocol.NodesBucket)) {
		if member != nil && member.VPN && (record.Owner != r.self || r.name == "") {
			add(record.Owner, member.Name)
		}
	}
	// The node writes its own record in the background, so at a start that is missing or the last run's.
	if r.name != "" {
		add(r.self, r.name)
	}
	return hosts
}

// nameHosts gives each host the label that it holds. One that holds none, such
// as a member running EdgeVPN 0.35, gets one that nobody holds, which is added
// to owners.
func nameHosts(hosts map[peer.ID]Host, labels []blockchain.Record, owners map[string]peer.ID) []Host {
	held := map[peer.ID]blockchain.Record{}
	for _, record := range labels {
		var name protocol.Name
		if record.Value.Unmarshal(&name) != nil || protocol.CheckHostLabel(record.Key) != nil {
			continue
		}
		if id := name.Device.Or(record.Owner); (id != record.Owner || !name.Published) && record.Version >= held[id].Version {
			held[id] = record
		}
	}
	namesakes := map[string]int{}
	for id, h := range hosts {
		if held[id].Key == "" {
			namesakes[protocol.PlainLabel(h.Name)]++
		}
	}
	taken := func(label string) bool { _, ok := owners[label]; return ok }
	named := make([]Host, 0, len(hosts))
	for _, id := range slices.Sorted(maps.Keys(hosts)) {
		label := held[id].Key
		if label == "" {
			if label = protocol.PlainLabel(hosts[id].Name); taken(label) || namesakes[label] > 1 {
				label = protocol.FreeLabel(label, id, taken)
			}
			owners[label] = id
		}
		named = append(named, Host{Name: label, ID: types.PeerID(id), Addresses: append([]netip.Addr{}, hosts[id].Addresses...)})
	}
	slices.SortFunc(named, func(a, b Host) int { return cmp.Compare(a.Name, b.Name) })
	return named
}

// published returns the names that lie under no label of another member.
func (r *reader) published(owners map[string]peer.ID) []Name {
	names := []Name{}
	for _, record := range respelled(r.live(protocol.DNSBucket)) {
		// Unless it enforces, the ledger takes any key and value.
		var records protocol.DNSRecords
		if len(record.Value) > protocol.MaxDNSValueSize || record.Value.Unmarshal(&records) != nil || isShortName(record.Key) {
			continue
		}
		if label, inside := topLabel(record.Key, r.suffixes); inside {
			if owner, held := owners[label]; protocol.CheckHostLabel(label) != nil || held && owner != record.Owner {
				continue
			}
		}
		names = append(names, Name{Name: record.Key, Owner: types.PeerID(record.Owner), Records: decodeRecords(records)})
	}
	return names
}

// isShortName reports whether a name is below protocol.ConfirmedDomain, where no member may publish.
func isShortName(name string) bool { return strings.HasSuffix(name, "."+protocol.ConfirmedDomain) }
