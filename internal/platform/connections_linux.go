package platform

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

// The kernel's numbers for a socket's state. UDP borrows the first.
const (
	stateEstablished = 1
	stateListen      = 10
)

// ports are a socket's own port and its peer's, which is 0 if it has no peer.
type ports struct{ local, remote uint16 }

// connections are the sockets that the host had before our table made it track
// connections. Tracking takes the first packet that it sees of an older
// connection for its start, so only these tell who opened one.
type connections struct {
	listening []uint16 // TCP
	dialled   []ports  // UDP
}

func readConnections() *connections {
	s := new(connections)
	for _, p := range socketTable("tcp")[stateListen] {
		s.listening = append(s.listening, p.local)
	}
	slices.Sort(s.listening)
	s.listening = slices.Compact(s.listening)

	// A server may connect a socket to each client, beside the one that waits for more.
	udp, waiting := socketTable("udp"), map[uint16]bool{}
	for state, all := range udp {
		for _, p := range all {
			waiting[p.local] = waiting[p.local] || state != stateEstablished
		}
	}
	s.dialled = slices.DeleteFunc(udp[stateEstablished], func(p ports) bool { return waiting[p.local] })
	return s
}

// socketTable lists a protocol's sockets by state, but for those on loopback, which no
// other host reaches. Unlike netlink's socket diagnostics, these files need no kernel module.
func socketTable(protocol string) map[int][]ports {
	byState := map[int][]ports{}
	for _, suffix := range []string{"", "6"} {
		table, _ := os.ReadFile("/proc/net/" + protocol + suffix) // a kernel without IPv6 has no such sockets
		for line := range strings.Lines(strings.ReplaceAll(string(table), ":", " ")) {
			var (
				skipped string
				local   []byte
				p       ports
				state   int
			)
			_, err := fmt.Sscanf(line, "%s %x %x %s %x %x", &skipped, &local, &p.local, &skipped, &p.remote, &state)
			for word := range slices.Chunk(local, 4) { // the kernel prints each as a number
				binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
			}
			if err == nil && !net.IP(local).IsLoopback() {
				byState[state] = append(byState[state], p)
			}
		}
	}
	return byState
}
