package routes

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// MaxExitEntries is how long the list in Config.Exit may be.
const MaxExitEntries = 16

// exitEntry is one place in the list of exits: a member, a tag or auto.
type exitEntry struct {
	word string // as it was given
	tag  string
	auto bool
	// members are those that it stands for now, and lack says why none of them may be an exit.
	members []peer.ID
	lack    string
}

func (e exitEntry) isGroup() bool { return e.auto || e.tag != "" }

var spacedTag = regexp.MustCompile(`(?i)\b(tag:)\s+`)

// parseExits reads a list, in which commas part the entries. So do spaces, but for those in what isName knows.
func parseExits(text string, isName func(string) bool) (entries []exitEntry, err error) {
	var words []string
	for part := range strings.SplitSeq(spacedTag.ReplaceAllString(text, "$1"), ",") {
		if fields := strings.Fields(part); len(fields) > 1 && isName != nil && isName(part) {
			words = append(words, strings.TrimSpace(part))
		} else {
			words = append(words, fields...)
		}
	}
	if len(words) > MaxExitEntries {
		return nil, fmt.Errorf("--exit-node takes at most %d entries, not %d: give the exits a tag, or use auto", MaxExitEntries, len(words))
	} else if len(words) == 0 && text != "" {
		return nil, errors.New("--exit-node names nobody: give members, tag:NAME or auto, or '' for no exit")
	}
	for _, word := range words {
		entry := exitEntry{word: word, auto: strings.EqualFold(word, "auto")}
		if strings.HasPrefix(strings.ToLower(word), "tag:") {
			if entry.tag, err = policy.ParseTag(word); err != nil {
				return nil, fmt.Errorf("--exit-node: %w", err)
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// NamesSeveral reports whether a value for Config.Exit leaves a choice among members.
func NamesSeveral(exit string) bool {
	entries, _ := parseExits(exit, nil)
	return len(entries) > 1 || slices.ContainsFunc(entries, exitEntry.isGroup)
}

func (s *Service) parseExits(text string) ([]exitEntry, error) {
	standsForAny := func(word string) bool {
		_, err := s.node.FindMember(word)
		return err == nil || NamesSeveral(word)
	}
	return parseExits(text, func(name string) bool {
		_, err := s.node.FindMember(name)
		// What a member merely calls itself must not turn a list into one name.
		if claim, ok := errors.AsType[*trust.UnconfirmedError](err); ok && claim.Former == "" && slices.ContainsFunc(strings.Fields(name), standsForAny) {
			return false
		}
		return s.node.Network().Managed() && !errors.Is(err, trust.ErrNoSuchName)
	})
}

// namesIn returns the entries that stand for one member each.
func namesIn(entries []exitEntry) (names []string) {
	for _, e := range entries {
		if !e.isGroup() {
			names = append(names, e.word)
		}
	}
	return names
}

// inGroup reports whether a tag or auto stands for a member.
func (s *Service) inGroup(e exitEntry, id peer.ID) bool {
	if e.auto {
		return s.node.Trust().IsDefaultExit(id)
	}
	m, _ := s.node.Trust().Access().Member(id)
	return slices.Contains(m.Tags, e.tag)
}

// emptyGroup says why a tag or auto may stand for no exit, and what to do.
func (s *Service) emptyGroup(e exitEntry) string {
	switch managed := s.node.Network().Managed(); {
	case e.auto && managed:
		return "no member that an admin has chosen offers an exit: list one under grants.exits, and run it with --advertise-exit"
	case e.auto:
		return "no member offers an exit: run one with --advertise-exit"
	case managed:
		return fmt.Sprintf("no member with tag:%s offers this node an exit: run one with --advertise-exit", e.tag)
	}
	return fmt.Sprintf("an open network has no tags, so tag:%s stands for nobody: list the exits by name", e.tag)
}

// resolveExits fills in whom each entry stands for. find is for the names.
func (s *Service) resolveExits(entries []exitEntry, offers map[peer.ID]protocol.Routes, find func(string) peer.ID) (resolved []exitEntry) {
	for _, e := range entries {
		if e.isGroup() {
			e.lack = s.emptyGroup(e)
			e.members = slices.DeleteFunc(slices.Sorted(maps.Keys(offers)), func(id peer.ID) bool { return !offers[id].Exit || !s.inGroup(e, id) })
		} else if id := find(e.word); id == "" {
			e.lack = fmt.Sprintf("no live member is called %q: start it, or choose another with --exit-node", e.word)
		} else {
			e.members = []peer.ID{id}
			e.lack = fmt.Sprintf("%q is offline or offers no exit: run it with --advertise-exit, or choose another with --exit-node", e.word)
		}
		resolved = append(resolved, e)
	}
	return resolved
}
