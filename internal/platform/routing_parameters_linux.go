package platform

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"
)

const (
	parameterRoot = "/proc/sys/"
	forwarding4   = "net/ipv4/ip_forward"
	forwarding6   = "net/ipv6/conf/all/forwarding"
	redirects4    = "net/ipv4/conf/all/accept_redirects"
	validMark     = "net/ipv4/conf/all/src_valid_mark"
	acceptRA      = "accept_ra" // of each interface
)

// wish is a parameter that a plan needs, or can do without if optional.
type wish struct {
	parameter
	optional bool
}

// parameters changes kernel parameters, and keeps the record of that.
type parameters struct {
	RoutingRecord
	store RecordStore
	log   *zap.Logger
}

func thisKernel() string {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	return readParameter("kernel/random/boot_id") + " " + namespace
}

// readParameter returns "" for a parameter that the kernel does not have.
func readParameter(name string) string {
	value, _ := os.ReadFile(parameterRoot + name)
	return strings.TrimSpace(string(value))
}

func (p parameter) write() error {
	if readParameter(p.Name) == p.Value {
		return nil
	}
	return os.WriteFile(parameterRoot+p.Name, []byte(p.Value), 0)
}

// parametersAt returns the parameters that fit a pattern and have that value.
func parametersAt(pattern, value string) (names []string) {
	files, _ := filepath.Glob(parameterRoot + pattern)
	for _, file := range files {
		if name := strings.TrimPrefix(file, parameterRoot); readParameter(name) == value {
			names = append(names, name)
		}
	}
	return names
}

func newParameters(tunnel string, record RoutingRecord, store RecordStore, log *zap.Logger) *parameters {
	if record.Kernel != thisKernel() || record.Present == nil || record.Apart == nil {
		record = RoutingRecord{Kernel: thisKernel(), Present: map[string][]string{}, Apart: map[string][]string{}}
	}
	record.Former = slices.DeleteFunc(append(record.Former, record.Interface), func(name string) bool { return name == "" || name == tunnel })
	slices.Sort(record.Former)
	record.Former = slices.Compact(record.Former)
	return &parameters{record, store, log}
}

func forwardingSwitch(like netip.Addr) string {
	if like.Is4() {
		return forwarding4
	}
	return forwarding6
}

// checkForwarding says why the kernel would not forward between the tunnel and any of these interfaces.
func checkForwarding(like netip.Addr, tunnel string, egress []string) error {
	name := forwardingSwitch(like)
	if readParameter(name) == "1" {
		// In IPv4, each interface has a say in what comes by it.
		own := func(name string) string { return "net/ipv4/conf/" + name + "/forwarding" }
		switch {
		case like.Is6():
			return nil
		case (parameter{own(tunnel), "1"}).write() != nil: // this one goes with the interface
			name = own(tunnel)
		case len(egress) == 0 || slices.ContainsFunc(egress, func(name string) bool { return readParameter(own(name)) != "0" }):
			return nil
		default:
			name = own(egress[0])
		}
	}
	return fmt.Errorf("%s is off: set it to 1", strings.ReplaceAll(name, "/", "."))
}

func wantedParameters(p *Plan) (wanted []wish) {
	// A strict reverse-path filter has to see the mark, or it expects marked packets on the tunnel.
	if p.diverts() && (readParameter(validMark) == "1" || len(parametersAt("net/ipv4/conf/*/rp_filter", "1")) > 0) {
		wanted = append(wanted, wish{parameter: parameter{validMark, "1"}})
	}
	is6 := func(p netip.Prefix) bool { return p.Addr().Is6() }
	if p.OfferExit || slices.ContainsFunc(p.Offered, func(p netip.Prefix) bool { return !is6(p) }) {
		wanted = append(wanted, wish{parameter: parameter{forwarding4, "1"}})
	}
	if offered := slices.ContainsFunc(p.Offered, is6); offered || p.OfferExit && slices.ContainsFunc(p.Overlay, is6) {
		wanted = append(wanted, wish{parameter{forwarding6, "1"}, !offered})
	}
	return wanted
}

// note records, on disk, the present value of all that set is about to change.
func (r *parameters) note(tunnel string, wanted []wish) error {
	next := *r
	next.Interface = tunnel
	for _, w := range wanted {
		found := parameter{w.Name, readParameter(w.Name)}
		if found.Value == w.Value || slices.ContainsFunc(r.Changes, func(c change) bool { return c.Name == w.Name }) {
			continue
		}
		for _, name := range changedWith(w.Name) {
			next.Changes = append(next.Changes, change{parameter{name, readParameter(name)}, w.Name})
		}
		if w.Name != validMark {
			next.Present[w.Name], next.Apart[w.Name] = forwardingInterfaces(w.Name, tunnel)
		}
		next.Changes = append(next.Changes, change{parameter: found})
	}
	if next.Interface == r.Interface && len(next.Changes) == len(r.Changes) {
		return nil
	}
	if err := next.save(); err != nil {
		return fmt.Errorf("record the host's settings: %w", err)
	}
	*r = next
	return nil
}

func (r *parameters) save() error { return r.store.Save(r.RoutingRecord) }

// changedWith lists the parameters that would not be as they are, once that one had been turned on and off.
func changedWith(name string) []string {
	switch name {
	case forwarding4:
		return append(parametersAt("net/ipv4/conf/*/forwarding", "1"), redirects4)
	case forwarding6:
		// An interface that forwards already heeds no router, and must not begin to.
		routers := parametersAt("net/ipv6/conf/*/forwarding", "1")
		return append(slices.DeleteFunc(parametersAt("net/ipv6/conf/*/"+acceptRA, "1"), func(name string) bool {
			return slices.Contains(routers, path.Dir(name)+"/forwarding")
		}), routers...)
	default:
		return nil
	}
}

// forwardingInterfaces lists the host's own, and those of them that do not forward in the family of a switch.
func forwardingInterfaces(familySwitch, tunnel string) (present, apart []string) {
	all, _ := ReadInterfaces()
	for _, i := range all {
		if i.Name == tunnel || i.Flags&net.FlagLoopback != 0 {
			continue
		}
		present = append(present, i.Name)
		if familySwitch == forwarding6 || readParameter("net/ipv4/conf/"+i.Name+"/forwarding") == "0" {
			apart = append(apart, i.Name)
		}
	}
	return present, apart
}

// laterBridge names a bridge with an address in the family of a switch, which
// has come since we turned that on. Docker or libvirt would have turned it on
// for that bridge, and will not do so again.
func (r *parameters) laterBridge(familySwitch string) string {
	all, _ := ReadInterfaces()
	for _, i := range all {
		if i.kind == "bridge" && !slices.Contains(r.Present[familySwitch], i.Name) && slices.ContainsFunc(i.Addresses, func(a Address) bool {
			return a.Addr().IsGlobalUnicast() && a.Addr().Is6() == (familySwitch == forwarding6)
		}) {
			return i.Name
		}
	}
	return ""
}

// bequests returns the parameters that we no longer want, and that others have come to need.
func (r *parameters) bequests(wanted []wish) map[string]bool {
	bequeathed := map[string]bool{}
	isWanted := func(name string) bool {
		return slices.ContainsFunc(wanted, func(w wish) bool { return w.Name == name })
	}
	if !isWanted(validMark) && slices.ContainsFunc(r.Changes, func(c change) bool { return c.Name == validMark }) {
		others, _ := Interfaces{}.ReadPolicy()
		bequeathed[validMark] = len(others.Marks) > 0 // wg-quick sets it once, as it starts
	}
	for name := range r.Present {
		if isWanted(name) {
			continue
		}
		if bridge := r.laterBridge(name); bridge != "" {
			bequeathed[name] = true
			r.log.Warn("forwarding stays on for a bridge that has come since, so the host now forwards between all its networks: "+
				"limit that in its firewall, or turn the parameter off",
				zap.String("parameter", name), zap.String("bridge", bridge))
		}
	}
	return bequeathed
}

// set gives the wanted parameters their values, and all others their old ones.
func (r *parameters) set(wanted []wish) error {
	isWanted := func(c change) bool {
		return slices.ContainsFunc(wanted, func(w wish) bool { return w.Name == c.Name || w.Name == c.With })
	}
	bequeathed := r.bequests(wanted)
	var kept []change
	for _, c := range slices.Backward(r.Changes) {
		if isWanted(c) {
			kept = slices.Insert(kept, 0, c)
			continue
		}
		if !bequeathed[cmp.Or(c.With, c.Name)] {
			if err := c.write(); err != nil && !errors.Is(err, fs.ErrNotExist) && c.Value != "" {
				return fmt.Errorf("restore %s: %w", c.Name, err)
			}
		}
		delete(r.Present, c.Name)
		delete(r.Apart, c.Name)
	}
	if len(kept) < len(r.Changes) {
		r.Changes = kept
		_ = r.save() // a stale record only restores a value twice
	}
	for _, w := range wanted {
		if err := r.turnOn(w.parameter); err != nil && !w.optional {
			return fmt.Errorf("cannot set %s (%w): set it beforehand, as with `sysctl -w %[1]s=%[3]s` or a container's `--sysctl %[1]s=%[3]s`",
				strings.ReplaceAll(w.Name, "/", "."), errors.Unwrap(err), w.Value)
		}
	}
	return nil
}

func (r *parameters) turnOn(p parameter) error {
	for _, c := range r.Changes {
		// A host that forwards IPv6 would stop heeding its router, and lose its default route.
		if c.With == p.Name && path.Base(c.Name) == acceptRA {
			if err := (parameter{c.Name, "2"}).write(); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return p.write()
}

// forget removes the record, once nothing is left to undo.
func (r *parameters) forget() error {
	r.Interface, r.Zoned, r.ForwardingZone = "", nil, ""
	return r.store.Remove()
}
