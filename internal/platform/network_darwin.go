package platform

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/net/route"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/wake"
)

// cached marks the entries that the kernel keeps in the table for single destinations and neighbours.
const cached = unix.RTF_WASCLONED | unix.RTF_LLINFO

func readTable() (rows []tableRow, err error) {
	table, err := route.FetchRIB(unix.AF_UNSPEC, route.RIBTypeRoute, 0)
	var messages []route.Message
	if err == nil {
		messages, err = route.ParseRIB(route.RIBTypeRoute, table)
	}
	if err != nil {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	for _, message := range messages {
		m, isRoute := message.(*route.RouteMessage)
		if !isRoute || m.Flags&(cached|unix.RTF_REJECT|unix.RTF_BLACKHOLE) != 0 || len(m.Addrs) <= unix.RTAX_NETMASK {
			continue
		}
		to := ipOf(m.Addrs[unix.RTAX_DST])
		bits := to.BitLen()
		if m.Flags&unix.RTF_HOST == 0 {
			bits, _ = net.IPMask(ipOf(m.Addrs[unix.RTAX_NETMASK]).AsSlice()).Size() // a default route's may be missing
		}
		row := tableRow{to: netip.PrefixFrom(to, bits), index: m.Index}
		if m.Flags&unix.RTF_GATEWAY != 0 {
			row.gateway = ipOf(m.Addrs[unix.RTAX_GATEWAY])
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func ipOf(a route.Addr) netip.Addr {
	switch a := a.(type) {
	case *route.Inet4Addr:
		return netip.AddrFrom4(a.IP)
	case *route.Inet6Addr:
		return netip.AddrFrom16(a.IP)
	default:
		return netip.Addr{}
	}
}

type routeSocket struct{ file *os.File }

// OpenMonitor subscribes to the kernel's notices.
func OpenMonitor() (Monitor, error) {
	syscall.ForkLock.RLock()
	fd, err := unix.Socket(unix.AF_ROUTE, unix.SOCK_RAW, unix.AF_UNSPEC)
	if err == nil {
		unix.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, fmt.Errorf("cannot watch the host's network: %w", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil { // so that Close ends a Read
		return nil, errors.Join(err, unix.Close(fd))
	}
	return routeSocket{os.NewFile(uintptr(fd), "route")}, nil
}

func (s routeSocket) Close() { _ = s.file.Close() }

func (s routeSocket) Run(ctx context.Context, changed func(woke bool)) {
	notices := make(chan struct{}, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		for message := make([]byte, 4096); ; {
			n, err := s.file.Read(message)
			if err != nil && !errors.Is(err, unix.ENOBUFS) { // an overflow is a notice too
				return
			} else if err != nil || isChange(message[:n]) {
				wake.Up(notices)
			}
		}
	})
	defer reader.Wait()
	defer s.Close()
	dispatch(ctx, notices, changed)
}

// isChange leaves out lookups, misses and cached entries, of which the socket tells too.
func isChange(message []byte) bool {
	const typeAt, flagsAt = 3, 8 // in rt_msghdr
	if len(message) < flagsAt+4 {
		return false
	}
	switch message[typeAt] {
	case unix.RTM_ADD, unix.RTM_DELETE, unix.RTM_CHANGE:
		return binary.NativeEndian.Uint32(message[flagsAt:])&cached == 0
	case unix.RTM_NEWADDR, unix.RTM_DELADDR, unix.RTM_IFINFO:
		return true
	default:
		return false
	}
}
