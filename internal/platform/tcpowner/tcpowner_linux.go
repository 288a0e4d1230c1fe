// Package tcpowner tells which user is at the other end of a TCP connection within the host, and what listens on a port.
package tcpowner

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

const (
	loopbackIndex = 1 // in every network namespace
	anyCookie     = 1<<64 - 1
)

var errHungUp = errors.New("the caller has hung up")

// socketID, request and answer are the kernel's inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg.
type (
	socketID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                uint64
	}
	request struct {
		Family, Protocol uint8
		_                [2]byte
		States           uint32
		ID               socketID
	}
	answer struct {
		Family, State uint8
		_             [2]byte
		ID            socketID
		_             uint32
		Queued, Room  uint32 // a listener's connections
		UID, Inode    uint32
	}
)

// Lookup returns the user who opened the socket that leads from client to server.
//
// It asks for that one socket. netlink.SocketGet would match on the ports alone, which another user can copy.
func Lookup(client, server netip.AddrPort) (uid int, err error) {
	r := request{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Interface: loopbackIndex, Cookie: anyCookie}}
	if client.Addr().Unmap().Is4() {
		r.Family = unix.AF_INET
	}
	copy(r.ID.Local[:], client.Addr().Unmap().AsSlice())
	copy(r.ID.Remote[:], server.Addr().Unmap().AsSlice())
	binary.BigEndian.PutUint16(r.ID.LocalPort[:], client.Port())
	binary.BigEndian.PutUint16(r.ID.RemotePort[:], server.Port())

	message := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	if message.RawData, err = binary.Append(nil, binary.NativeEndian, r); err != nil {
		return 0, err
	}
	replies, err := message.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil { // a kernel without socket diagnostics, as on many routers, says the same as for no such socket
		return lookupInTable(client, server)
	}
	for _, reply := range replies {
		var a answer
		// A socket that its process has closed has no inode, and may pass for root's. Where there is none at all,
		// the kernel answers with a listener on that port.
		if _, err := binary.Decode(reply, binary.NativeEndian, &a); err == nil && a.Inode != 0 && a.ID.RemotePort == r.ID.RemotePort {
			return int(a.UID), nil
		}
	}
	return 0, errHungUp
}
