package blockchain

import (
	"bytes"
	"slices"

	"github.com/mudler/edgevpn/pkg/protocol"
)

// The core fetches a large lot of entries page by page, and asks for each when it
// has stored the one before. So that the link and the neighbour work meanwhile,
// we ask for the next page as soon as one arrives. When the core then asks the
// same, it gets that answer under its own ID.

// earlyID marks the IDs of those asks. The core's count up from 1.
const earlyID = 1 << 63

// fetch is a neighbour's part in that. The ledger's lock guards it.
type fetch struct {
	asked protocol.Ask // the last that went out, until its answer arrives
	early []earlyAsk   // those whose answers the core has yet to get
	count uint64
}

type earlyAsk struct {
	protocol.Ask
	coreID uint64 // zero until the core has asked the same
}

// covers takes an ask of the core's, and reports whether that has gone out already.
func (f *fetch) covers(ask protocol.Ask) bool {
	for i, early := range f.early {
		if early.coreID == 0 && early.After == ask.After && slices.Equal(early.Entries, ask.Entries) {
			f.early[i].coreID = ask.ID
			return true
		}
	}
	f.asked, f.early = ask, nil
	return false
}

// arrived reports whether an answer is a page that we asked for, and returns the ask for any next one.
func (f *fetch) arrived(answer *protocol.Answer) (next *protocol.Ask, wanted bool) {
	asked := f.asked
	if answer.ID != asked.ID || len(asked.Entries) == 0 {
		return nil, false
	}
	if f.asked = (protocol.Ask{}); !answer.More || bytes.Compare(answer.Last[:], asked.After[:]) <= 0 {
		return nil, true
	}
	f.count++
	f.asked = protocol.Ask{ID: earlyID | f.count, Entries: asked.Entries, After: answer.Last}
	f.early = append(f.early, earlyAsk{Ask: f.asked})
	return new(f.asked), true
}

// forCore returns an answer under the ID that the core expects, if it expects any.
func (f *fetch) forCore(answer protocol.Answer) *protocol.Answer {
	i := slices.IndexFunc(f.early, func(early earlyAsk) bool { return early.ID == answer.ID })
	switch {
	case i < 0:
	case f.early[i].coreID == 0: // the core has given up the round
		f.asked, f.early = protocol.Ask{}, nil
	default:
		answer.ID = f.early[i].coreID
		f.early = slices.Delete(f.early, i, i+1)
	}
	return &answer
}

// lookAhead starts what can be done for a message before the core gets it. It returns nil if there is nothing to wait for.
func (n *Neighbour) lookAhead(m protocol.Sync) *checks {
	if m.Answer == nil || len(m.Answer.Offers) == 0 {
		return nil
	}
	l := n.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	next, wanted := n.fetch.arrived(m.Answer)
	if !wanted || l.neighbours[n.peer] != n {
		return nil
	}
	if next != nil {
		l.postLocked(n, protocol.Sync{Ask: next})
	}
	return l.startChecksLocked(m.Answer.Offers)
}
