package tcpowner

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	stateUnconnected, stateListening = 7, 10
	attributeV6Only                  = 11 // INET_DIAG_SKV6ONLY
)

// Listener is a socket that waits on a port.
type Listener struct {
	Addr      netip.Addr
	DualStack bool // it is on all IPv6 addresses, and takes IPv4 too
	Interface int  // the only one that it listens on, or 0
	Full      bool // its queue has no room for another connection
}

// Listeners returns the sockets that wait on a port of TCP, or else of UDP.
func Listeners(udp bool, port uint16) (all []Listener, err error) {
	r := request{Protocol: unix.IPPROTO_TCP, States: 1 << stateListening}
	if udp {
		r.Protocol, r.States = unix.IPPROTO_UDP, 1<<stateUnconnected
	}
	binary.BigEndian.PutUint16(r.ID.LocalPort[:], port)
	for _, r.Family = range []uint8{unix.AF_INET, unix.AF_INET6} {
		message := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		if message.RawData, err = binary.Append(nil, binary.NativeEndian, r); err != nil {
			return nil, err
		}
		replies, err := message.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
		if err != nil {
			return nil, fmt.Errorf("the kernel does not list its sockets: %w", err)
		}
		for _, reply := range replies {
			var a answer
			if size, err := binary.Decode(reply, binary.NativeEndian, &a); err == nil && a.ID.LocalPort == r.ID.LocalPort {
				all = append(all, a.listener(reply[size:]))
			}
		}
	}
	return all, nil
}

func (a answer) listener(attributes []byte) Listener {
	l := Listener{Addr: netip.AddrFrom4([4]byte(a.ID.Local[:])), Interface: int(a.ID.Interface), Full: a.State == stateListening && a.Queued > a.Room}
	if a.Family == unix.AF_INET6 {
		l.Addr = netip.AddrFrom16(a.ID.Local).Unmap()
	}
	list, _ := nl.ParseRouteAttr(attributes) // the kernel wrote them
	for _, attribute := range list {
		if attribute.Attr.Type == attributeV6Only && len(attribute.Value) > 0 {
			l.DualStack = l.Addr == netip.IPv6Unspecified() && attribute.Value[0] == 0
		}
	}
	return l
}
