package platform

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	// tunnelGroup is the link group by which the firewall of one network knows the tunnel of another.
	tunnelGroup = 0x45564e
	// queueLength is how many packets the kernel holds for each queue.
	queueLength = 2000
	// repairInterval is how soon a guard is put back, if it is one that others can remove.
	repairInterval = 5 * time.Second
)

type linuxLink struct {
	device netlink.Link // nil if its addresses are not ours to set
	stop   context.CancelFunc
	done   sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and orders changes to the host
	own     []netip.Prefix
	guard   *guard
	recheck *time.Timer // nil while nothing can remove the guard
	exposed error
}

// OpenLink sets an interface up as c says.
func OpenLink(c LinkConfig) (_ Link, err error) {
	l := &linuxLink{guard: newGuard(c.Name)}
	if !c.Unmanaged {
		if l.device, err = configureLink(c); err != nil {
			return nil, err
		}
	}
	monitor, err := OpenMonitor()
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.done.Go(func() { monitor.Run(ctx, func(bool) { l.repair() }) })
	return l, nil
}

func configureLink(c LinkConfig) (netlink.Link, error) {
	link, err := netlink.LinkByName(c.Name)
	if err != nil {
		return nil, err
	}
	// These only tune. The first spares us router solicitations, and fails on
	// a kernel without IPv6.
	_ = netlink.LinkSetIP6AddrGenMode(link, nl.IN6_ADDR_GEN_MODE_NONE)
	_ = netlink.LinkSetGroup(link, tunnelGroup)
	_ = netlink.LinkSetTxQLen(link, queueLength)
	// The device has a ring of its own. The default would put 256 more queues before it.
	_ = netlink.QdiscReplace(&netlink.GenericQdisc{
		QdiscType: "noqueue", QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT},
	})
	_ = netlink.LinkSetGSOMaxSegs(link, c.MaxSegments)
	if err := netlink.LinkSetMTU(link, c.MTU); err != nil {
		return nil, err
	}
	return link, netlink.LinkSetUp(link)
}

func (l *linuxLink) SetAddresses(want []netip.Prefix) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reconcileLocked(want)
}

func (l *linuxLink) repair() {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.reconcileLocked(l.own) // only a change of the addresses can fail
}

// reconcileLocked never lets the interface have an address that is not guarded.
func (l *linuxLink) reconcileLocked(want []netip.Prefix) (err error) {
	before := l.own
	if l.device == nil {
		l.guardLocked(want)
		return nil
	}
	// These go first, since removing a subnet's first address would take a second one with it.
	for _, p := range before {
		if slices.Contains(want, p) {
			continue
		}
		if err := netlink.AddrDel(l.device, &netlink.Addr{IPNet: ipNet(p)}); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			return fmt.Errorf("remove %s: %w", p, err)
		}
	}
	l.guardLocked(want)
	present, listErr := netlink.AddrList(l.device, netlink.FAMILY_ALL)
	kept := slices.DeleteFunc(slices.Clone(want), func(p netip.Prefix) bool {
		// Setting an address that is there would wake the monitor, and so bring us here again.
		isNew := !slices.Contains(before, p)
		if !isNew && (listErr != nil || slices.ContainsFunc(present, func(a netlink.Addr) bool { return prefixOf(a.IPNet) == p })) {
			return false
		}
		refusal := netlink.AddrReplace(l.device, &netlink.Addr{IPNet: ipNet(p), Flags: unix.IFA_F_NODAD})
		if isNew { // an older one is tried again at the next notice
			err = errors.Join(err, refusal)
		}
		return isNew && refusal != nil
	})
	if err != nil {
		l.guardLocked(kept)
	}
	return err
}

// guardLocked makes own the link's addresses, and guards just those.
func (l *linuxLink) guardLocked(own []netip.Prefix) {
	if l.recheck != nil {
		l.recheck.Stop()
	}
	l.own, l.recheck = slices.Clone(own), nil
	if l.exposed = l.guard.apply(l.own); len(own) > 0 && (l.exposed != nil || !l.guard.owned()) {
		l.recheck = time.AfterFunc(repairInterval, l.repair)
	}
}

func (l *linuxLink) Exposed() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.exposed
}

func (l *linuxLink) Close() error {
	l.stop()
	l.done.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.guardLocked(nil)
	return nil
}
