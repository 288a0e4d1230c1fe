package netwatch

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/underlay"
)

// usableAddresses returns the global addresses by the index of their interface.
func usableAddresses() (map[int][]netip.Prefix, error) {
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, err
	}
	usable := map[int][]netip.Prefix{}
	for _, a := range addrs {
		ip := fromIP(a.IP)
		if bits, _ := a.Mask.Size(); ip.IsGlobalUnicast() && a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED|unix.IFA_F_DEPRECATED) == 0 {
			usable[a.LinkIndex] = append(usable[a.LinkIndex], netip.PrefixFrom(ip, bits))
		}
	}
	return usable, nil
}

func (h Host) routeTo(far string) Route {
	routes, err := netlink.RouteGetWithOptions(net.ParseIP(far), &netlink.RouteGetOptions{Mark: underlay.Mark})
	if err != nil || len(routes) == 0 || !h.Has(fromIP(routes[0].Src)) {
		return Route{}
	}
	return Route{fromIP(routes[0].Gw), fromIP(routes[0].Src)}
}

// Watcher receives the kernel's notices of change.
type Watcher struct{ socket *nl.NetlinkSocket }

// New starts to collect notices.
func New() (*Watcher, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE,
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("cannot watch the host's network (%w): allow this process netlink sockets", err)
	}
	return &Watcher{socket}, nil
}

// Close frees a watcher that was never run.
func (w *Watcher) Close() { w.socket.Close() }

// Run calls changed after each change to links, addresses or routes, and after
// a sleep. When ctx ends it closes the watcher.
func (w *Watcher) Run(ctx context.Context, changed func(woke bool)) {
	notices := make(chan struct{}, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		for ctx.Err() == nil {
			_, _, _ = w.socket.Receive() // an overflow is a notice too
			select {
			case notices <- struct{}{}:
			case <-ctx.Done():
			}
		}
	})
	defer reader.Wait()
	defer w.Close()
	dispatch(ctx, notices, changed)
}
