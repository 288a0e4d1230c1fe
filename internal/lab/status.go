package lab

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Status is what the API answers and edgevpn status --json prints. It is not
// imported, so that a renamed field breaks the tests as it would a user's script.
type Status struct {
	Self      Self              `json:"self"`
	Ownership string            `json:"ownership"`
	Ledger    Ledger            `json:"ledger"`
	Peers     []Peer            `json:"peers"`
	Multicast []Group           `json:"multicast"`
	Warnings  []Warning         `json:"warnings"`
	Counters  map[string]uint64 `json:"counters"`
	// JSON is the whole document, for fields that are not listed above.
	JSON string `json:"-"`
}

// Self is the node that answers.
type Self struct {
	ID        string       `json:"id"`
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses"`
	Listen    []string     `json:"listen"`
}

// Ledger sums up the node's copy of the ledger.
type Ledger struct {
	Root     string            `json:"root"`
	Entries  int               `json:"entries"`
	Observed map[string]uint64 `json:"observed"`
}

// Peer is another member.
type Peer struct {
	ID        string       `json:"id"`
	Name      string       `json:"name"`
	Addresses []netip.Addr `json:"addresses"`
	Live      bool         `json:"live"`
	State     string       `json:"state"`
	Path      string       `json:"path"`
	Endpoint  string       `json:"endpoint"`
	Via       string       `json:"via"`
	LatencyMS float64      `json:"latency_ms"`
	Loss      float64      `json:"loss"`
	Handshake string       `json:"handshake"`
	RxBytes   uint64       `json:"rx_bytes"`
	TxBytes   uint64       `json:"tx_bytes"`
}

// Group is a multicast or broadcast address, and the IDs of those who get its packets.
type Group struct {
	Address string   `json:"address"`
	Members []string `json:"members"`
}

// Warning is something that the node wants its user to know.
type Warning struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (s Status) String() string { return s.JSON }

// Peer returns the peer with that ID, or the zero Peer.
func (s Status) Peer(id string) Peer {
	return find(s.Peers, func(p Peer) bool { return p.ID == id })
}

// Joined reports whether the member with that ID gets a group's packets.
func (s Status) Joined(id, group string) bool {
	return slices.Contains(find(s.Multicast, func(g Group) bool { return g.Address == group }).Members, id)
}

// Warning returns the message of the first warning with that code, or "".
func (s Status) Warning(code string) string {
	return find(s.Warnings, func(w Warning) bool { return w.Code == code }).Message
}

// IPv4 returns the overlay IPv4 address, or the zero address.
func (s Self) IPv4() netip.Addr { return find(s.Addresses, netip.Addr.Is4) }

// IPv6 returns the overlay IPv6 address, or the zero address.
func (s Self) IPv6() netip.Addr { return find(s.Addresses, netip.Addr.Is6) }

func find[T any](items []T, match func(T) bool) (found T) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		found = items[i]
	}
	return found
}

// TryStatus asks the daemon for its status. It is safe on any goroutine.
func (d *Daemon) TryStatus() (Status, error) {
	text, err := d.Request(http.MethodGet, "/api/status", "")
	if err != nil {
		return Status{}, err
	}
	s := Status{JSON: text}
	err = json.Unmarshal([]byte(text), &s)
	return s, err
}

// Status is TryStatus that must succeed.
func (d *Daemon) Status() Status {
	d.Host.lab.t.Helper()
	s, err := d.TryStatus()
	d.Host.lab.must("status of "+d.Host.Name, err)
	d.self = s.Self
	return s
}

// ID returns the peer ID as of the latest status, also after the daemon's end.
func (d *Daemon) ID() string { return d.self.ID }

// IPv4 returns the overlay IPv4 address, waiting for it if there is none yet.
// After the daemon's end it returns the last one seen.
func (d *Daemon) IPv4() netip.Addr {
	d.Host.lab.t.Helper()
	return d.address("an IPv4 address", Self.IPv4)
}

// IPv6 is IPv4 for the overlay IPv6 address.
func (d *Daemon) IPv6() netip.Addr {
	d.Host.lab.t.Helper()
	return d.address("an IPv6 address", Self.IPv6)
}

func (d *Daemon) address(what string, pick func(Self) netip.Addr) netip.Addr {
	d.Host.lab.t.Helper()
	if d.Running() {
		d.WaitFor(what, Patience, func(s Status) bool { return pick(s.Self).IsValid() })
	}
	return pick(d.self)
}

// Listen returns the multiaddresses, as of the latest status, at which the
// daemon listens on its host's Link.
func (d *Daemon) Listen() []string {
	return slices.DeleteFunc(slices.Clone(d.self.Listen), func(addr string) bool {
		return !strings.HasPrefix(addr, "/ip4/"+d.Host.IPv4().String()+"/") &&
			!strings.HasPrefix(addr, "/ip6/"+d.Host.IPv6().String()+"/")
	})
}

// Bootstrap returns the flag, as one argument, that makes this daemon the
// bootstrap peer of another.
func (d *Daemon) Bootstrap() string {
	d.Host.lab.t.Helper()
	addrs := d.Listen()
	if len(addrs) == 0 {
		d.Host.lab.t.Fatalf("the daemon on %s does not listen on %s: %v", d.Host.Name, d.Host.Link().Name, d.self.Listen)
	}
	return bootstrapFlag + "=" + strings.Join(addrs, ",")
}
