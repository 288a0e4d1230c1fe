package blockchain_test

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// pages is a neighbour whose entries a joiner fetches, and which the test plays by hand.
type pages struct {
	*network
	*blockchain.Neighbour
	author, joiner *member
}

// startFetch returns the joiner's first ask for entries.
func startFetch(w *network) (pages, protocol.Ask) {
	p := pages{network: w, author: w.start(), joiner: w.start()}
	var err error
	p.Neighbour, err = p.joiner.Attach(p.author.id, false)
	w.must(err)
	p.Receive(protocol.Sync{Root: &protocol.Root{Hash: protocol.Hash{1}, Time: time.Now().Unix()}})
	branch := protocol.Branch{Children: slices.Repeat([]protocol.Hash{{1}}, 16)}
	p.Receive(protocol.Sync{Answer: &protocol.Answer{ID: p.asks()[0].ID, Root: protocol.Hash{1}, Branches: []protocol.Branch{branch}}})
	return p, p.asks()[0]
}

func (p pages) asks() (asks []protocol.Ask) {
	for len(p.Outbox()) > 0 {
		if m := <-p.Outbox(); m.Ask != nil {
			asks = append(asks, *m.Ask)
		}
	}
	return asks
}

// answer returns the page that an ask is for. It has 100 entries, and there is always another.
func (p pages) answer(ask protocol.Ask) protocol.Sync {
	page := ask.After[0] + 1
	answer := &protocol.Answer{ID: ask.ID, Root: protocol.Hash{1}, More: true, Last: protocol.Hash{page}}
	for i := range 100 {
		answer.Offers = append(answer.Offers, protocol.Offer{Entry: protocol.Entry(p.author.sign(notes, strconv.Itoa(100*int(page)+i), `1`))})
	}
	return protocol.Sync{Answer: answer}
}

func TestEachPageIsAskedForOnceAndAllAreStored(t *testing.T) {
	inNetwork(t, func(w *network) {
		p, ask := startFetch(w)
		err := p.ReceiveAll(func() (protocol.Sync, error) {
			if ask.ID == 0 {
				asks := p.asks() // the page before may still be on its way to the store
				if len(asks) != 1 {
					t.Fatalf("after a page, the joiner asks %+v", asks)
				}
				ask = asks[0]
			}
			if ask.After[0] == 5 {
				return protocol.Sync{}, io.EOF
			}
			defer func() { ask.ID = 0 }()
			return p.answer(ask), nil
		})
		if got, asks := len(p.joiner.Bucket(notes)), p.asks(); !errors.Is(err, io.EOF) || got != 500 || asks != nil {
			t.Errorf("it has %d entries of 5 pages, and asks again %+v, %v", got, asks, err)
		}
	})
}

func TestForgeriesInAFetchedPageAreRefused(t *testing.T) {
	inNetwork(t, func(w *network) {
		p, ask := startFetch(w)
		m := p.answer(ask)
		offers := m.Answer.Offers
		offers[0].Value = `2`
		offers[1].Sig, offers[3].Sig = offers[2].Sig, offers[2].Sig // before the true one, and after it
		offers[5] = offers[4]
		offers[5].Key = "same signature"
		offers[7] = offers[6]
		offers[7].Owner, offers[7].Key = p.joiner.id, "another owner"
		offers[8].Sig = offers[8].Sig[:8]
		p.Receive(m)
		for i, o := range offers {
			if _, taken := p.joiner.GetKey(notes, o.Key); taken == slices.Contains([]int{0, 1, 3, 5, 7, 8}, i) {
				t.Errorf("offer %d is taken: %v", i, taken)
			}
		}
	})
}

func TestAFetchEndsWhenTheRoundDoes(t *testing.T) {
	inNetwork(t, func(w *network) {
		p, ask := startFetch(w)
		w.pass(30 * time.Second) // too late
		p.asks()
		for range 2 {
			p.Receive(p.answer(ask))
			ask = p.asks()[0]
		}
		p.Receive(p.answer(ask))
		if got, asks := len(p.joiner.Bucket(notes)), p.asks(); got != 0 || asks != nil {
			t.Errorf("it has taken %d entries, and asks %+v", got, asks)
		}
	})
}
