package platform

import (
	"context"
	"fmt"
	"net/netip"

	"golang.org/x/sys/windows"
	"golang.zx2c4.com/wireguard/windows/tunnel/winipcfg"

	"github.com/mudler/edgevpn/internal/wake"
)

func readTable() (rows []tableRow, err error) {
	table, err := winipcfg.GetIPForwardTable2(windows.AF_UNSPEC)
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	for i := range table {
		r := &table[i]
		rows = append(rows, tableRow{to: r.DestinationPrefix.Prefix(), gateway: r.NextHop.Addr(), index: int(r.InterfaceIndex)})
	}
	return rows, nil
}

type callbackMonitor struct {
	notices   chan struct{}
	callbacks []winipcfg.ChangeCallback
}

// OpenMonitor subscribes to the system's notices.
func OpenMonitor() (Monitor, error) {
	m := &callbackMonitor{notices: make(chan struct{}, 1)}
	keep := func(callback winipcfg.ChangeCallback, err error) error {
		if err == nil {
			m.callbacks = append(m.callbacks, callback)
		}
		return err
	}
	err := keep(winipcfg.RegisterInterfaceChangeCallback(func(winipcfg.MibNotificationType, *winipcfg.MibIPInterfaceRow) { wake.Up(m.notices) }))
	if err == nil {
		err = keep(winipcfg.RegisterUnicastAddressChangeCallback(func(winipcfg.MibNotificationType, *winipcfg.MibUnicastIPAddressRow) { wake.Up(m.notices) }))
	}
	if err == nil {
		err = keep(winipcfg.RegisterRouteChangeCallback(func(winipcfg.MibNotificationType, *winipcfg.MibIPforwardRow2) { wake.Up(m.notices) }))
	}
	if err != nil {
		m.Close()
		return nil, fmt.Errorf("cannot watch the host's network: %w", err)
	}
	return m, nil
}

func (m *callbackMonitor) Close() {
	for _, callback := range m.callbacks {
		_ = callback.Unregister() // it is no longer called in any case
	}
}

func (m *callbackMonitor) Run(ctx context.Context, changed func(woke bool)) {
	defer m.Close()
	dispatch(ctx, m.notices, changed)
}

// adapterServers returns the DNS servers of the interfaces that are up, but for the one of that name.
func adapterServers(except string) (servers []netip.Addr, err error) {
	adapters, err := winipcfg.GetAdaptersAddresses(windows.AF_UNSPEC, winipcfg.GAAFlagDefault)
	for _, a := range adapters {
		if a.OperStatus != winipcfg.IfOperStatusUp || a.FriendlyName() == except {
			continue
		}
		for server := a.FirstDNSServerAddress; server != nil; server = server.Next {
			servers = append(servers, addrOf(server.Address.IP()))
		}
	}
	return servers, err
}

// watchLinkResolvers tells the DNS servers of the other interfaces, now and after each change of the network.
func watchLinkResolvers(tunnel string, tell func([]netip.Addr)) (stop func()) {
	read := func(bool) {
		if servers, err := adapterServers(tunnel); err == nil {
			tell(servers)
		}
	}
	monitor, err := OpenMonitor()
	if read(false); err != nil {
		return func() {}
	}
	return wake.Go(context.Background(), func(ctx context.Context) { monitor.Run(ctx, read) })
}
