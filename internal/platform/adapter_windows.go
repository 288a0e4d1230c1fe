package platform

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/windows"
	"golang.zx2c4.com/wireguard/windows/tunnel/winipcfg"
)

// minMTU6 is the least that IPv6 takes.
const minMTU6 = 1280

// onLUID calls use with the identifier by which winipcfg knows an interface.
func onLUID(i net.Interface, use func(winipcfg.LUID) error) error {
	luid, err := winipcfg.LUIDFromIndex(uint32(i.Index))
	if err != nil {
		return err
	}
	return use(luid)
}

// setUp needs no more than the settings, since a Wintun adapter is up while it has a session.
func (hostCalls) setUp(i net.Interface, mtu int) error {
	return onLUID(i, func(luid winipcfg.LUID) error {
		if err := setFamily(luid, windows.AF_INET, mtu); err != nil || mtu < minMTU6 {
			return err
		}
		// IPv6 may attach a little later, or be off, and then refuses its address.
		for range 30 {
			if err := setFamily(luid, windows.AF_INET6, mtu); !errors.Is(err, windows.ERROR_NOT_FOUND) {
				return err
			}
			time.Sleep(100 * time.Millisecond)
		}
		return nil
	})
}

func setFamily(luid winipcfg.LUID, family winipcfg.AddressFamily, mtu int) error {
	row, err := luid.IPInterface(family)
	if err != nil {
		return err
	}
	row.NLMTU, row.DadTransmits, row.RouterDiscoveryBehavior = uint32(mtu), 0, winipcfg.RouterDiscoveryDisabled
	row.ManagedAddressConfigurationSupported, row.OtherStatefulConfigurationSupported = false, false
	return row.Set()
}

// addAddress keeps trying just after a boot, when Windows may not find an interface that it has already shown.
func (hostCalls) addAddress(i net.Interface, p netip.Prefix) error {
	const booting, attempts = 10 * time.Minute, 15
	for attempt := 1; ; attempt++ {
		err := addAddressOnce(i, p)
		if !errors.Is(err, windows.ERROR_NOT_FOUND) || attempt == attempts || windows.DurationSinceBoot() > booting {
			return err
		}
		time.Sleep(time.Second)
	}
}

func addAddressOnce(i net.Interface, p netip.Prefix) error {
	return onLUID(i, func(luid winipcfg.LUID) error {
		if v4, err := luid.IPInterface(windows.AF_INET); err == nil && p.Addr().Is6() {
			if v4.NLMTU < minMTU6 {
				return errors.New("the MTU is too small for IPv6")
			} else if err := setFamily(luid, windows.AF_INET6, int(v4.NLMTU)); err != nil { // it may have attached since setUp
				return err
			}
		}
		err := luid.AddIPAddress(p)
		if errors.Is(err, windows.ERROR_OBJECT_ALREADY_EXISTS) { // on this interface, or on another
			if _, missing := luid.IPAddress(p.Addr()); missing == nil {
				return nil
			}
			return fmt.Errorf("another adapter, which may be disconnected, has %s: take it from that one", p.Addr())
		}
		return err
	})
}

func (hostCalls) removeAddress(i net.Interface, p netip.Prefix) error {
	return onLUID(i, func(luid winipcfg.LUID) error { return luid.DeleteIPAddress(p) })
}

// noGateway is the next hop of a route that is on the link.
func noGateway(to netip.Prefix) netip.Addr {
	if to.Addr().Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

func (hostCalls) addRoute(i net.Interface, to netip.Prefix) error {
	err := onLUID(i, func(luid winipcfg.LUID) error { return luid.AddRoute(to, noGateway(to), 0) })
	if errors.Is(err, windows.ERROR_OBJECT_ALREADY_EXISTS) { // it has just come with an address
		return nil
	}
	return err
}

func (hostCalls) removeRoute(i net.Interface, to netip.Prefix) error {
	err := onLUID(i, func(luid winipcfg.LUID) error { return luid.DeleteRoute(to, noGateway(to)) })
	if errors.Is(err, windows.ERROR_NOT_FOUND) { // it has just gone with an address
		return nil
	}
	return err
}
