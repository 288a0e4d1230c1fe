//go:build !linux && !darwin && !windows

package platform

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"
)

// SystemStateDir is root's state directory.
const SystemStateDir = "/var/lib/edgevpn"

// pollInterval is how often the host is read, for want of notices.
const pollInterval = 5 * time.Second

// hostRules is never written, since there is no interface.
const hostRules = resolverFiles(resolverDir)

func (hostCalls) setUp(net.Interface, int) error                  { return errors.ErrUnsupported }
func (hostCalls) addAddress(net.Interface, netip.Prefix) error    { return errors.ErrUnsupported }
func (hostCalls) removeAddress(net.Interface, netip.Prefix) error { return errors.ErrUnsupported }
func (hostCalls) addRoute(net.Interface, netip.Prefix) error      { return errors.ErrUnsupported }
func (hostCalls) removeRoute(net.Interface, netip.Prefix) error   { return errors.ErrUnsupported }

func readTable() ([]tableRow, error) { return nil, nil }

func watchLinkResolvers(string, func([]netip.Addr)) (stop func()) { return func() {} }

func hostService(string) (Service, error) { return Service{}, errNoServiceManager }

// RunMain returns the exit status of main.
func RunMain(ctx context.Context, main func(context.Context) int) int { return main(ctx) }

type pollingMonitor struct{}

// OpenMonitor returns one that reports a change every few seconds.
func OpenMonitor() (Monitor, error) { return pollingMonitor{}, nil }

func (pollingMonitor) Close() {}

func (pollingMonitor) Run(ctx context.Context, changed func(woke bool)) {
	dispatch(ctx, time.Tick(pollInterval), changed)
}
