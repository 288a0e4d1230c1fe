package node

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	tokenTimeout = 5 * time.Second
	// A decision spreads faster than its token, so a node asks its links again, at waits that double.
	firstTokenRetry, lastTokenRetry = 100 * time.Millisecond, time.Minute
	tokenAskedEach                  = 8 // links in one try
)

func (n *Node) answerToken(s network.Stream) {
	defer s.Close()
	if s.SetDeadline(time.Now().Add(tokenTimeout)) == nil {
		_ = protocol.WriteFrame(s, protocol.TokenMessage{Secret: n.guard.SecretFor(s.Conn().RemotePeer())}) // it asks again
	}
}

// followToken gets each token that the admins decide on, and moves the node's links and discovery to it.
func (n *Node) followToken(ctx context.Context) {
	decided, stopDecided := n.guard.Watch()
	defer stopDecided()
	linked, stopLinked := n.reach.WatchLinks()
	defer stopLinked()
	for wait := firstTokenRetry; ; {
		if n.guard.LacksToken() {
			n.askLinksForToken(ctx)
		}
		n.reach.SetToken(n.guard.Token())
		var retry <-chan time.Time
		var newLink <-chan struct{}
		if n.guard.LacksToken() {
			retry, newLink, wait = time.After(wait), linked, min(2*wait, lastTokenRetry)
		} else {
			wait = firstTokenRetry
		}
		select {
		case <-decided:
		case <-newLink:
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}

func (n *Node) askLinksForToken(ctx context.Context) {
	peers := n.Connected()
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	for _, p := range peers[:min(len(peers), tokenAskedEach)] {
		if n.guard.OfferSecret(n.askForToken(ctx, p)); !n.guard.LacksToken() {
			return
		}
	}
}

// askForToken returns a member's answer, or "".
func (n *Node) askForToken(ctx context.Context, p peer.ID) string {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	s, err := n.links.OpenStream(ctx, p, protocol.TokenProtocol)
	if err != nil {
		return ""
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Reset() })()
	answer, _ := protocol.ReadFrame[protocol.TokenMessage](s, protocol.MaxLinkFrame)
	return answer.Secret
}
