package lab

import (
	"encoding/binary"
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Datagram is a UDP datagram that was seen on a link.
type Datagram struct {
	From, To netip.AddrPort
	Payload  []byte
}

// CaptureUDP records the IPv4 datagrams that arrive on the link, before any
// firewall of the host sees them. The function that it returns lists those so far.
func (k *Link) CaptureUDP() (seen func() []Datagram) {
	k.host.lab.t.Helper()
	var socket *os.File
	k.host.withLink(k.Name, func(link netlink.Link) error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		socket = os.NewFile(uintptr(fd), "capture")
		ipv4 := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_IP))
		return unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: ipv4, Ifindex: link.Attrs().Index})
	})

	var (
		reader    sync.WaitGroup
		mu        sync.Mutex // guards datagrams
		datagrams []Datagram
	)
	reader.Go(func() {
		packet := make([]byte, largestMTU)
		for n, err := socket.Read(packet); err == nil; n, err = socket.Read(packet) {
			if d, ok := parseDatagram(packet[:n]); ok {
				mu.Lock()
				datagrams = append(datagrams, d)
				mu.Unlock()
			}
		}
	})
	k.host.lab.t.Cleanup(func() {
		_ = socket.Close()
		reader.Wait()
	})
	return func() []Datagram {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(datagrams)
	}
}

// parseDatagram reads an IPv4 packet that has no options and holds UDP.
func parseDatagram(packet []byte) (Datagram, bool) {
	const plainIPv4, ipHeader, udpHeader = 0x45, 20, 8
	if len(packet) < ipHeader+udpHeader || packet[0] != plainIPv4 || packet[9] != unix.IPPROTO_UDP {
		return Datagram{}, false
	}
	end := func(address, port []byte) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(address)), binary.BigEndian.Uint16(port))
	}
	udp := packet[ipHeader:]
	return Datagram{From: end(packet[12:], udp), To: end(packet[16:], udp[2:]), Payload: slices.Clone(udp[udpHeader:])}, true
}
