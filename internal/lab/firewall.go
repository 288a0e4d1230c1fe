package lab

import (
	"fmt"
	"strings"
)

// Nft runs an nftables script on the host and returns what it printed.
func (h *Host) Nft(script string) string {
	h.lab.t.Helper()
	return h.Run("nft", script)
}

// Firewall adds nftables rules to a hook ("input", "output", "forward", ...)
// until undo is called. A packet dropped on output is an error to its sender;
// Link.Drop loses it silently.
func (h *Host) Firewall(hook string, rules ...string) (undo func()) {
	h.lab.t.Helper()
	return h.addTable("inet", hook, rules...).remove
}

// Count counts the packets at a hook that fit an nftables match. The function
// that it returns reads the count so far.
func (h *Host) Count(hook, match string) (packets func() uint64) {
	h.lab.t.Helper()
	t := h.addTable("inet", hook, match+" counter")
	return func() (count uint64) {
		h.lab.t.Helper()
		_, counter, _ := strings.Cut(h.Nft("list table "+t.name), "counter packets ")
		_, err := fmt.Sscan(counter, &count)
		h.lab.must("read a counter", err)
		return count
	}
}

// table holds one set of rules, so that they can be removed together.
type table struct {
	host *Host
	name string // with its family
}

func (h *Host) addTable(family, hook string, rules ...string) table {
	h.lab.t.Helper()
	t := table{host: h, name: fmt.Sprintf("%s lab%d", family, h.lab.next())}
	h.Nft(fmt.Sprintf("table %s { chain rules { type filter hook %s priority 0; %s; }; }", t.name, hook, strings.Join(rules, "; ")))
	return t
}

func (t table) remove() {
	t.host.lab.t.Helper()
	t.host.Nft("delete table " + t.name)
}
