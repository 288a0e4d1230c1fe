package platform

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

type netlinkMonitor struct{ socket *nl.NetlinkSocket }

// OpenMonitor subscribes to the kernel's notices.
func OpenMonitor() (Monitor, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE,
		unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE,
		unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE)
	if err != nil {
		return nil, fmt.Errorf("cannot watch the host's network (%w): allow this process netlink sockets", err)
	}
	return netlinkMonitor{socket}, nil
}

func (m netlinkMonitor) Close() { m.socket.Close() }

func (m netlinkMonitor) Run(ctx context.Context, changed func(woke bool)) {
	notices := make(chan struct{}, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		for ctx.Err() == nil {
			_, _, _ = m.socket.Receive() // an overflow is a notice too
			select {
			case notices <- struct{}{}:
			case <-ctx.Done():
			}
		}
	})
	defer reader.Wait()
	defer m.Close()
	dispatch(ctx, notices, changed)
}

// WatchFirewall calls changed after each change to any nftables table, until stop has returned.
func WatchFirewall(changed func()) (stop func(), err error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return nil, explainFirewall(err)
	}
	var done sync.WaitGroup
	done.Go(func() {
		for {
			if _, err := conn.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) { // an overflow is a notice too
				return
			}
			changed()
		}
	})
	return func() { _ = conn.Close(); done.Wait() }, nil
}
