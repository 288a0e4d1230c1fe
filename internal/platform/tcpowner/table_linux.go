package tcpowner

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The columns of /proc/net/tcp.
const (
	localColumn  = 1
	remoteColumn = 2
	uidColumn    = 7
	inodeColumn  = 9
)

// lookupInTable is Lookup by the list of all sockets, which is slower but needs no kernel module.
func lookupInTable(client, server netip.AddrPort) (uid int, err error) {
	table4, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		return 0, fmt.Errorf("the kernel does not name the caller: %w", err)
	}
	table6, _ := os.ReadFile("/proc/net/tcp6") // a kernel without IPv6 has no such sockets
	locals, remotes := spellings(client), spellings(server)
	var owners []string
	for line := range strings.Lines(string(table4) + string(table6)) {
		row := strings.Fields(line)
		if len(row) > inodeColumn && row[inodeColumn] != "0" && slices.Contains(locals, row[localColumn]) && slices.Contains(remotes, row[remoteColumn]) {
			owners = append(owners, row[uidColumn])
		}
	}
	switch owners = slices.Compact(owners); len(owners) {
	case 0:
		return 0, errHungUp
	case 1:
		return strconv.Atoi(owners[0])
	default: // their sockets are bound to different interfaces, which the table does not show
		return 0, errors.New("several users have the caller's address")
	}
}

// spellings returns how the tables of IPv6 and, if it can be there, of IPv4 show an end of a connection.
func spellings(end netip.AddrPort) []string {
	var words []byte
	addr := end.Addr().As16()
	for word := range slices.Chunk(addr[:], 4) { // the kernel prints each as a number
		words = fmt.Appendf(words, "%08X", binary.NativeEndian.Uint32(word))
	}
	long := fmt.Sprintf("%s:%04X", words, end.Port())
	if !end.Addr().Unmap().Is4() {
		return []string{long}
	}
	return []string{long, long[len(words)-8:]}
}
