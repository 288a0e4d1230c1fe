package tun

import (
	"crypto/sha256"
	"encoding/binary"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// An interface that poses as an Ethernet is a TAP device without ARP. The header of its
// frames says nothing that the packet does not, so it never leaves this package:
//
//	| destination 6 | source 6 | type 2 |
const ethernetSize = 14

// hardwareAddr is the same at each start and differs between hosts, since programs make identities of it.
func hardwareAddr(name string) net.HardwareAddr {
	const locallyAdministered = 0x02
	host, _ := os.Hostname() // any address works
	sum := sha256.Sum256([]byte(host + "\x00" + name))
	return append(net.HardwareAddr{locallyAdministered}, sum[:5]...)
}

// appendEthernet appends the header for an IP packet. The host takes multicast at its own address too.
func appendEthernet(b []byte, to net.HardwareAddr, packet []byte) []byte {
	kind := uint16(unix.ETH_P_IP)
	if packet[0]>>4 == 6 {
		kind = unix.ETH_P_IPV6
	}
	b = append(append(b, to...), 0x06, 0, 0, 0, 0, 1) // no hardwareAddr starts so
	return binary.BigEndian.AppendUint16(b, kind)
}

// withoutEthernet turns a TAP device's frame into a TUN device's, in place. It returns nil for one that does not carry IP.
func withoutEthernet(frame []byte, plain bool) []byte {
	before := virtioSize
	if plain {
		before = 0
	}
	if len(frame) < before+ethernetSize {
		return nil
	}
	if kind := binary.BigEndian.Uint16(frame[before+ethernetSize-2:]); kind != unix.ETH_P_IP && kind != unix.ETH_P_IPV6 {
		return nil
	}
	if !plain {
		shiftOffsets(frame, -ethernetSize)
		copy(frame[ethernetSize:], frame[:virtioSize])
	}
	return frame[ethernetSize:]
}

// ethernetWriter writes IP packets to a TAP device that has no offloads.
type ethernetWriter struct {
	device io.Writer
	to     net.HardwareAddr
	frame  []byte
}

func (w *ethernetWriter) Write(packet []byte) (int, error) {
	w.frame = append(appendEthernet(w.frame[:0], w.to, packet), packet...)
	if _, err := w.device.Write(w.frame); err != nil {
		return 0, err
	}
	return len(packet), nil
}
