package hostfilter

import (
	"slices"
	"strings"
)

// maxDepth is how deep the kernel lets jumps nest.
const maxDepth = 16

// chain is one that the kernel calls.
type chain struct {
	name       string // for messages
	hook       Hook
	has4, has6 bool
	drops      bool // by its policy
	rules      []rule
	subchain   func(target string) []rule
}

// edit is how a chain is to change. It counts rules as the chain has them now.
type edit struct {
	tunnel string
	remove []int
	add    []Opening
	before int

	// barred says that the administrator has closed forwarding to the tunnel by its name.
	barred bool
	// provided says that the administrator has rules that let some of it through.
	provided bool
}

func (e edit) empty() bool { return len(e.remove)+len(e.add) == 0 }

// plan returns no change for a chain whose openings are there, and in a place where they work.
func (c chain) plan(tunnel string, all []Opening) edit {
	want := slices.DeleteFunc(slices.Clone(all), func(o Opening) bool {
		return o.Hook != c.hook || o.Network.Addr().Is4() && !c.has4 || o.Network.Addr().Is6() && !c.has6
	})
	e := edit{tunnel: tunnel}
	var (
		others   []rule
		indexes  []int // of others
		places   []int // of the tunnel's openings among others
		comments []string
	)
	for i, r := range c.rules {
		if strings.HasPrefix(r.comment, commentPrefix+tunnel+" ") {
			e.remove, places, comments = append(e.remove, i), append(places, len(others)), append(comments, r.comment)
		} else if !strings.HasPrefix(r.comment, commentPrefix) { // or two tunnels would keep overtaking each other
			others, indexes = append(others, r), append(indexes, i)
		}
	}
	if len(want) == 0 {
		return e
	}
	last, needed := c.defaultRefusal(others)
	if at, fate := c.follow(others[:last], false, 0); fate == refuses && c.hook == Forward {
		e.barred = true
	} else if fate == refuses { // a host that is closed to the members still serves DNS as an exit
		last, needed = at, true
	}
	if !needed {
		return e
	}
	first := last
	for first > 0 && others[first-1].verdict <= accepts {
		first--
	}
	if slices.EqualFunc(comments, want, func(comment string, o Opening) bool { return comment == o.comment(tunnel) }) &&
		places[0] >= first && places[len(places)-1] <= last {
		e.remove = nil
		return e
	}
	e.add, e.before = want, append(indexes, len(c.rules))[last]
	e.provided = slices.ContainsFunc(others[:last], func(r rule) bool { return r.named && r.verdict != refuses && r.verdict >= accepts })
	return e
}

// defaultRefusal returns where the chain begins to turn down whatever its rules have not mentioned, if it does.
func (c chain) defaultRefusal(rules []rule) (at int, refused bool) {
	at, fate := c.ending(rules, 0)
	if fate != refuses && (fate == accepts || !c.drops) {
		return at, false
	}
	for at > 0 && c.leadsUpToRefusal(rules[at-1], 0) {
		at--
	}
	return at, true
}

// ending finds the first rule that ends the chain for all traffic alike.
func (c chain) ending(rules []rule, depth int) (at int, fate verdict) {
	for i, r := range rules {
		if !r.general() {
			continue
		}
		if r.target != "" && depth < maxDepth {
			if _, fate := c.ending(c.subchain(r.target), depth+1); fate == accepts || fate == refuses {
				return i, fate
			}
		}
		if r.verdict == accepts || r.verdict == refuses || r.verdict == leaves {
			return i, r.verdict
		}
	}
	return len(rules), goesOn
}

// leadsUpToRefusal reports whether a rule just before the default refusal is part of that:
// it logs what is about to be refused, or picks the kind of answer by the protocol.
func (c chain) leadsUpToRefusal(r rule, depth int) bool {
	if r.verdict == jumps && r.general() && depth < maxDepth {
		return !slices.ContainsFunc(c.subchain(r.target), func(r rule) bool { return !c.leadsUpToRefusal(r, depth+1) })
	}
	return r.verdict == logs || r.verdict == refuses && r.scope == byKind && !r.named && depth == 0
}

// follow finds the first rule that may accept some of the tunnel's connections, or that refuses them all by its name.
func (c chain) follow(rules []rule, named bool, depth int) (at int, fate verdict) {
	for i, r := range rules {
		whole := r.scope == everything
		if r.scope == nothing {
			continue
		}
		if r.target != "" && depth < maxDepth {
			if _, fate := c.follow(c.subchain(r.target), named || r.named, depth+1); fate == accepts || fate == refuses && whole {
				return i, fate
			}
		}
		switch {
		case r.verdict == accepts, r.verdict == unknown, r.verdict == leaves && !whole:
			return i, accepts
		case r.verdict == refuses && whole && (named || r.named):
			return i, refuses
		case r.verdict == leaves:
			return i, goesOn
		}
	}
	return len(rules), goesOn
}
