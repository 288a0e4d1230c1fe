package platform

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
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
	// retryInterval is how soon a repair that has failed is tried again.
	retryInterval = time.Second
)

type linuxLink struct {
	config  LinkConfig
	remake  func(index int) error
	manager *follower // nil if Unmanaged
	stop    context.CancelFunc
	done    sync.WaitGroup

	mu       sync.Mutex // guards the fields below, and orders changes to the host
	index    int
	own      []netip.Prefix
	spared   []Spared
	noIPv6   bool  // it has been turned off since the start
	failure  error // of the last repair
	repaired func(fault error)
	guard    *guard
	recheck  *time.Timer // nil while notices tell of all that can go wrong
	exposed  error
	closed   bool

	forwarding bool
}

// OpenLink sets an interface up as c says. If that is ever gone, remake
// must create it again, with the same index if that is still free.
func OpenLink(c LinkConfig, remake func(index int) error) (Link, error) {
	l := &linuxLink{config: c, remake: remake, guard: newGuard(c.Name), repaired: func(error) {}}
	if !c.Unmanaged {
		if _, err := l.configure(); err != nil {
			return nil, err
		}
	}
	monitor, err := OpenMonitor()
	if err != nil {
		return nil, err
	}
	_ = SweepHosts() // a run that crashed may have left names that lead to an interface of this name
	if !c.Unmanaged {
		l.manager = keepFromNetworkManager(c.Name)
	}
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.done.Go(func() { monitor.Run(ctx, func(bool) { l.repair() }) })
	return l, nil
}

// configure sets up the interface that has our name.
func (l *linuxLink) configure() (netlink.Link, error) {
	link, err := netlink.LinkByName(l.config.Name)
	if err != nil {
		return nil, err
	}
	l.index = link.Attrs().Index
	// First, since IPv6 forgets its settings while the MTU is too small for it.
	if err := netlink.LinkSetMTU(link, l.config.MTU); err != nil {
		return nil, err
	}
	if l.config.HardwareAddr != nil {
		if err := errors.Join(netlink.LinkSetARPOff(link), netlink.LinkSetHardwareAddr(link, l.config.HardwareAddr)); err != nil {
			return nil, err
		}
	}
	// These only tune. The first spares us router solicitations, and fails on
	// a kernel without IPv6.
	_ = netlink.LinkSetIP6AddrGenMode(link, nl.IN6_ADDR_GEN_MODE_NONE)
	_ = netlink.LinkSetGroup(link, tunnelGroup)
	_ = netlink.LinkSetTxQLen(link, queueLength)
	// The device has a ring of its own. The default would put 256 more queues before it.
	_ = netlink.QdiscReplace(&netlink.GenericQdisc{
		QdiscType: "noqueue", QdiscAttrs: netlink.QdiscAttrs{LinkIndex: l.index, Parent: netlink.HANDLE_ROOT},
	})
	l.limitSegments()
	return link, netlink.LinkSetUp(link)
}

func (l *linuxLink) SetForwarding(on bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if on != l.forwarding && !l.config.Unmanaged && !l.closed {
		l.forwarding = on
		l.limitSegments()
	}
}

// limitSegments only tunes, so it may fail.
func (l *linuxLink) limitSegments() {
	limit := l.config.MaxSegments
	if l.forwarding {
		limit = math.MaxUint16
	}
	_ = netlink.LinkSetGSOMaxSegs(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.index}}, limit)
}

// find returns the interface, or nil if it is gone, and how its settings differ from ours.
func (l *linuxLink) find() (link netlink.Link, fault, err error) {
	link, err = netlink.LinkByIndex(l.index)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil, errors.New("it was removed"), nil
	} else if err != nil {
		return nil, nil, err
	}
	switch a := link.Attrs(); {
	case a.Name != l.config.Name:
		fault = errors.New("it was renamed")
	case a.Flags&net.FlagUp == 0:
		fault = errors.New("it was taken down")
	case a.MTU != l.config.MTU:
		fault = fmt.Errorf("its MTU was set to %d", a.MTU)
	case l.config.HardwareAddr == nil:
	case !slices.Equal(a.HardwareAddr, l.config.HardwareAddr):
		fault = fmt.Errorf("its hardware address was set to %s", a.HardwareAddr)
	case a.RawFlags&unix.IFF_NOARP == 0:
		fault = errors.New("ARP was turned on")
	}
	return link, fault, nil
}

// raise returns the interface, once it exists and has our settings.
func (l *linuxLink) raise() (netlink.Link, error) {
	link, fault, err := l.find()
	switch {
	case fault == nil:
		return link, err
	case link == nil:
		err = l.remake(l.index)
	case link.Attrs().Name != l.config.Name:
		err = errors.Join(netlink.LinkSetDown(link), netlink.LinkSetName(link, l.config.Name))
	}
	if err != nil {
		return nil, err
	}
	return l.configure()
}

func (l *linuxLink) Fault() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	fault := l.faultLocked()
	if fault != nil && l.failure != nil {
		return fmt.Errorf("%w, and the repair fails: %w", fault, l.failure)
	}
	return fault
}

// faultLocked asks the kernel, since its notice may still be on the way.
func (l *linuxLink) faultLocked() error {
	if l.config.Unmanaged {
		return nil
	}
	link, fault, _ := l.find()
	if link == nil || fault != nil {
		return fault
	}
	present, err := addressesOf(link)
	for _, p := range l.own {
		if err == nil && !slices.Contains(present, p) && (p.Addr().Is4() || !l.noIPv6) {
			return fmt.Errorf("its address %s was removed", p)
		}
	}
	return nil
}

func addressesOf(link netlink.Link) (present []netip.Prefix, err error) {
	addrs, err := dump("addresses", func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	for _, a := range addrs {
		present = append(present, prefixOf(a.IPNet))
	}
	return present, err
}

func (l *linuxLink) OnRepair(repaired func(fault error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.repaired = repaired
}

func (l *linuxLink) SetAddresses(want []netip.Prefix) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reconcileLocked(want)
}

func (l *linuxLink) Spare(spared []Spared) {
	l.mu.Lock()
	l.spared = slices.Clone(spared)
	l.mu.Unlock()
	l.repair()
}

func (l *linuxLink) repair() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	fault := l.faultLocked()
	_ = l.reconcileLocked(l.own) // only a change of the addresses can fail
	if fault != nil && l.failure == nil {
		l.repaired(fault)
	}
}

// reconcileLocked never lets the interface have an address that is not guarded.
func (l *linuxLink) reconcileLocked(want []netip.Prefix) (err error) {
	defer l.scheduleLocked()
	if l.config.Unmanaged {
		l.guardLocked(want)
		return nil
	}
	// These go first, since removing a subnet's first address would take a second one with it.
	before := l.own
	for _, p := range before {
		if slices.Contains(want, p) {
			continue
		}
		err := netlink.AddrDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: l.index}}, &netlink.Addr{IPNet: ipNet(p)})
		if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENXIO) {
			return fmt.Errorf("%w: remove %s: %w", ErrAddressStays, p, err)
		}
	}
	l.guardLocked(want)
	var link netlink.Link
	if link, l.failure = l.raise(); l.failure != nil { // the addresses wait for the repair
		return nil
	}
	present, listErr := addressesOf(link)
	kept := slices.DeleteFunc(slices.Clone(want), func(p netip.Prefix) bool {
		// Setting an address that is there would wake the monitor, and so bring us here again.
		isNew := !slices.Contains(before, p)
		if !isNew && (listErr != nil || slices.Contains(present, p)) {
			return false
		}
		refusal := l.addAddress(link, p)
		if isNew {
			err = errors.Join(err, refusal)
		} else if p.Addr().Is4() || !l.noIPv6 {
			l.failure = errors.Join(l.failure, refusal)
		}
		return isNew && refusal != nil
	})
	if err != nil {
		l.guardLocked(kept)
	}
	l.failure = errors.Join(l.failure, listErr, l.setRoutes(link))
	return err
}

func (l *linuxLink) addAddress(link netlink.Link, p netip.Prefix) error {
	flags := unix.IFA_F_NODAD
	if l.sparesIn(p) {
		flags |= unix.IFA_F_NOPREFIXROUTE
	}
	err := netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(p), Flags: flags})
	if p.Addr().Is6() {
		l.noIPv6 = errors.Is(err, unix.EACCES)
	}
	return err
}

// guardLocked makes own the link's addresses, and guards just those.
func (l *linuxLink) guardLocked(own []netip.Prefix) {
	l.own = slices.Clone(own)
	l.exposed = l.guard.apply(l.own, l.spared)
}

// scheduleLocked sees to a repair that no notice would bring about.
func (l *linuxLink) scheduleLocked() {
	if l.recheck != nil {
		l.recheck.Stop()
	}
	switch l.recheck = nil; {
	case l.closed:
	case l.failure != nil:
		l.recheck = time.AfterFunc(retryInterval, l.repair)
	case len(l.own) > 0 && (l.exposed != nil || !l.guard.owned() || l.noIPv6):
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
	if l.manager != nil {
		l.manager.close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.guardLocked(nil)
	l.scheduleLocked()
	return nil
}
