package hostfilter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// A match or a target begins with its size, its name and its revision.
	extensionHeader = 32
	commentSize     = 256

	// The target without a name holds one of these, or else the offset of the entry to go on with.
	legacyDrop, legacyAccept, legacyReturn = -1, -2, -5
	// chainHead is the target of an entry that begins a user's chain, or ends the table.
	chainHead = "ERROR"

	invertInput = 0x01
)

// entry is one rule of a legacy table: a fixed part, matches, and a target.
type entry struct {
	offset int
	data   []byte
	target int // where in data
}

func (f legacyFamily) split(block []byte) (entries []entry, err error) {
	for offset := 0; offset < len(block); {
		rest := block[offset:]
		target, size := 0, 0
		if len(rest) >= f.entrySize {
			target, size = int(binary.NativeEndian.Uint16(rest[f.targetAt:])), int(binary.NativeEndian.Uint16(rest[f.targetAt+2:]))
		}
		if target < f.entrySize || size < target+extensionHeader || size > len(rest) {
			return nil, errors.New("its rules are in an unknown layout")
		}
		entries, offset = append(entries, entry{offset, rest[:size], target}), offset+size
	}
	return entries, nil
}

func extensionName(b []byte) string { return text(b[2 : extensionHeader-1]) }

func (e entry) targetName() string { return extensionName(e.data[e.target:]) }

// verdict returns what the target holds, if it is the one without a name.
func (e entry) verdict() (v int, plain bool) {
	if e.targetName() != "" || len(e.data) < e.target+extensionHeader+4 {
		return 0, false
	}
	return int(int32(binary.NativeEndian.Uint32(e.data[e.target+extensionHeader:]))), true
}

// The fixed part begins with two addresses and their masks, two interfaces and their masks, and a protocol.
func (f legacyFamily) interfacesAt() int { return 4 * f.addressSize }
func (f legacyFamily) protocolAt() int   { return f.interfacesAt() + 4*unix.IFNAMSIZ }

func isSet(b []byte) bool { return slices.ContainsFunc(b, func(c byte) bool { return c != 0 }) }

func (f legacyFamily) parse(e entry, tunnel string) (r rule) {
	names, flags := e.data[f.interfacesAt():f.protocolAt()], e.data[f.flagsAt]
	if length := bytes.Count(names[2*unix.IFNAMSIZ:3*unix.IFNAMSIZ], []byte{0xff}); length > 0 {
		r.matchInput(fitsName(names[:length], tunnel), e.data[f.flagsAt+1]&invertInput != 0)
	}
	if isSet(e.data[2*f.addressSize:f.interfacesAt()]) || isSet(names[3*unix.IFNAMSIZ:]) || flags&^(f.flagGoto|f.flagProtocol) != 0 {
		r.narrow(some)
	}
	if isSet(e.data[f.protocolAt():][:2]) {
		r.narrow(byKind)
	}
	for matches := e.data[f.entrySize:e.target]; len(matches) >= extensionHeader; {
		size := min(max(int(binary.NativeEndian.Uint16(matches)), extensionHeader), len(matches))
		r.matchExtension(extensionName(matches), matches[extensionHeader:size])
		matches = matches[size:]
	}
	switch v, plain := e.verdict(); {
	case !plain:
		r.verdict = extensionVerdict(e.targetName())
	case v == legacyAccept:
		r.verdict = accepts
	case v == legacyDrop:
		r.verdict = refuses
	case v == legacyReturn:
		r.verdict = leaves
	case v < 0:
		r.verdict = unknown
	case v == e.offset+len(e.data): // a rule without a target
	case flags&f.flagGoto != 0:
		r.verdict, r.target = leaves, strconv.Itoa(v)
	default:
		r.verdict, r.target = jumps, strconv.Itoa(v)
	}
	return r
}

func (t *legacyTable) indexAt(offset int) int {
	i, _ := slices.BinarySearchFunc(t.entries, offset, func(e entry, offset int) int { return e.offset - offset })
	return i
}

func (t *legacyTable) chain(hook Hook, tunnel string) chain {
	parse := func(entries []entry) (rules []rule) {
		for _, e := range entries {
			rules = append(rules, t.parse(e, tunnel))
		}
		return rules
	}
	last := t.indexAt(int(t.info.Policy[hook]))
	policy, _ := t.entries[last].verdict()
	return chain{
		name: "the chain " + hook.String() + " of " + t.program, hook: hook, has4: t.domain == unix.AF_INET, has6: t.domain == unix.AF_INET6,
		drops: policy == legacyDrop, rules: parse(t.entries[t.indexAt(int(t.info.Start[hook])):last]),
		subchain: func(target string) []rule {
			offset, _ := strconv.Atoi(target) // parse wrote it
			rest := t.entries[t.indexAt(offset):]
			end := slices.IndexFunc(rest, func(e entry) bool { return e.targetName() == chainHead })
			return parse(rest[:max(end-1, 0)]) // the last entry only returns
		},
	}
}

// edited returns the table after an edit of one chain, and for each entry its former index or -1.
func (t *legacyTable) edited(hook Hook, e edit) (info legacyInfo, block []byte, origins []int) {
	first := t.indexAt(int(t.info.Start[hook]))
	// By an entry's former offset: where it is, and where whatever went on with it now goes on.
	moved, arrival := map[int]int{}, map[int]int{}
	for i, old := range t.entries {
		arrival[old.offset] = len(block)
		if i == first+e.before {
			for _, o := range e.add {
				block, origins = append(block, t.encode(o, e.tunnel)...), append(origins, -1)
			}
		}
		if !slices.Contains(e.remove, i-first) {
			moved[old.offset] = len(block)
			block, origins = append(block, old.data...), append(origins, i)
		}
	}
	for _, old := range t.entries {
		at, kept := moved[old.offset]
		if v, plain := old.verdict(); kept && plain && v >= 0 {
			binary.NativeEndian.PutUint32(block[at+old.target+extensionHeader:], uint32(arrival[v]))
		}
	}
	info = t.info
	info.Entries, info.Length = uint32(len(origins)), uint32(len(block))
	for h := range hooks {
		if info.Hooks&(1<<h) != 0 {
			info.Start[h], info.Policy[h] = uint32(arrival[int(info.Start[h])]), uint32(moved[int(info.Policy[h])])
		}
	}
	return info, block, origins
}

func (x extension) encode() []byte {
	b := make([]byte, extensionHeader, extensionHeader+len(x.info))
	binary.NativeEndian.PutUint16(b, uint16(extensionHeader+len(x.info)))
	copy(b[2:], x.name)
	b[extensionHeader-1] = x.revision
	return append(b, x.info...)
}

func (f legacyFamily) encode(o Opening, tunnel string) []byte {
	b := make([]byte, f.entrySize)
	addressAt, nameAt := f.addressSize, f.interfacesAt()
	if o.ToTunnel {
		addressAt, nameAt = 0, nameAt+unix.IFNAMSIZ
	}
	copy(b[addressAt:], o.Network.Masked().Addr().AsSlice())
	copy(b[addressAt+2*f.addressSize:], net.CIDRMask(o.Network.Bits(), 8*f.addressSize))
	if !o.Outside {
		copy(b[nameAt:], tunnel)
		copy(b[nameAt+2*unix.IFNAMSIZ:], bytes.Repeat([]byte{0xff}, len(tunnel)+1))
	}
	if o.Port != 0 {
		binary.NativeEndian.PutUint16(b[f.protocolAt():], uint16(o.Protocol))
		b[f.flagsAt] = f.flagProtocol
	}
	comment := extension{name: "comment", info: make([]byte, commentSize)}
	copy(comment.info, o.comment(tunnel))
	for _, match := range append(o.extensions(), comment) {
		b = slices.Concat(b, match.encode())
	}
	binary.NativeEndian.PutUint16(b[f.targetAt:], uint16(len(b)))
	accept, verdict := extension{info: make([]byte, 8)}, int32(legacyAccept)
	binary.NativeEndian.PutUint32(accept.info, uint32(verdict))
	b = slices.Concat(b, accept.encode())
	binary.NativeEndian.PutUint16(b[f.targetAt+2:], uint16(len(b)))
	return b
}
