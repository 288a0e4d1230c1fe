// Package hostsfile keeps a daemon's names in a hosts file, beside the lines of others.
//
// Each of its lines ends in a comment that names the run which wrote it. So no
// marker can be lost, and nobody else's line is ever taken for one of ours.
package hostsfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// ErrNotOurs means that the file is missing, or that this process was not meant to write to it.
var ErrNotOurs = errors.New("the hosts file is missing, read-only or another host's")

// Entry is one line: a name in lower case, and one of its addresses.
type Entry struct {
	Addr netip.Addr
	Name string
	// Short says that Name is meant to be one label. It is left out if one of the user's lines has it.
	Short bool
}

// run tells the lines of one daemon from those of the others, living or dead.
type run uint32

const (
	tagPrefix = " # edgevpn "
	runDigits = 8
)

func (r run) tag() string { return fmt.Sprintf("%s%0*x\n", tagPrefix, runDigits, uint32(r)) }

func runOf(line []byte) (_ run, tagged bool) {
	line = bytes.TrimRight(line, " \t\r\n")
	at := len(line) - runDigits
	if at < 0 || !bytes.HasSuffix(line[:at], []byte(tagPrefix)) {
		return 0, false
	}
	number, err := strconv.ParseUint(string(line[at:]), 16, 32)
	return run(number), err == nil
}

// block returns a run's lines. It leaves out whatever is no name, and the short names
// that the user's lines have, since the C library would offer the addresses of both.
func (r run) block(title string, entries []Entry, user []byte) (lines []byte) {
	tag, taken := r.tag(), shortNames(user)
	for _, e := range entries {
		if !e.isValid() || e.Short && taken[e.Name] {
			continue
		}
		if lines == nil {
			lines = []byte("# " + title + tag)
		}
		lines = fmt.Appendf(lines, "%s %s%s", e.Addr.WithZone(""), e.Name, tag)
	}
	return lines
}

func (e Entry) isValid() bool {
	if e.Short {
		return e.Addr.IsValid() && protocol.CheckHostLabel(e.Name) == nil
	}
	return e.Addr.IsValid() && protocol.CheckDNSKey(e.Name) == nil && e.Name[0] != '*'
}

// shortNames returns the names without a dot in some lines, in lower case.
func shortNames(text []byte) map[string]bool {
	names := map[string]bool{}
	for line := range bytes.Lines(text) {
		line, _, _ = bytes.Cut(line, []byte("#"))
		for word := range bytes.FieldsSeq(line) {
			if !bytes.ContainsAny(word, ".:") {
				names[string(bytes.ToLower(word))] = true
			}
		}
	}
	return names
}

// split sorts a file's lines into the user's and each run's.
func split(text []byte) (user []byte, blocks map[run][]byte) {
	blocks = map[run][]byte{}
	for line := range bytes.Lines(text) {
		if r, tagged := runOf(line); tagged {
			blocks[r] = append(append(blocks[r], bytes.TrimSuffix(line, []byte("\n"))...), '\n')
		} else {
			user = append(user, line...)
		}
	}
	return user, blocks
}

func lacksNewline(text []byte) bool { return len(text) > 0 && text[len(text)-1] != '\n' }

// join puts the user's lines first, where they win, and where a later change does not move them.
func join(user []byte, blocks map[run][]byte) []byte {
	text := slices.Clone(user)
	for _, r := range slices.Sorted(maps.Keys(blocks)) {
		if len(blocks[r]) > 0 && lacksNewline(text) {
			text = append(text, '\n')
		}
		text = append(text, blocks[r]...)
	}
	return text
}
