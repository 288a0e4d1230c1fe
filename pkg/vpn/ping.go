package vpn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/pkg/vpn/path"
)

// settleTime is how long a ping on a new session waits for a direct path.
const settleTime = time.Second

// PingResult says by which path a peer answered, and how quickly.
type PingResult struct {
	Path     Path
	Endpoint netip.AddrPort // if the path is direct
	Via      peer.ID        // if it is through a relay
	RTT      time.Duration
	// Loss is the share of the recent probes that got no reply, or 0 unless the path is lossy.
	Loss float64
	// Why says in words why the path was chosen.
	Why string
}

type pingRequest struct {
	ended  <-chan struct{}
	result chan<- PingResult
}

// Ping probes the path that packets take to a member, opening a session if
// there is none. It tries until the member answers or ctx ends.
func (v *VPN) Ping(ctx context.Context, id peer.ID) (PingResult, error) {
	if v.node == nil {
		return PingResult{}, errors.New("the tunnel has not started")
	}
	if id == v.node.ID() {
		return PingResult{}, errors.New("that is this node: name another member")
	}
	if v.other.Carries(id) {
		return PingResult{}, fmt.Errorf("that peer runs %s, which answers no probe: use ping on its address", v.other.Name())
	}
	r, result := v.remotes.get(v.network, id), make(chan PingResult, 1)
	posted := v.post(r, func(c *controller) {
		c.pings = append(c.pings, pingRequest{ctx.Done(), result})
		c.collectAt = c.now
		c.finder.Check(c.now)
	})
	if !posted && v.ctx.Err() == nil {
		return PingResult{}, errors.New("too many messages are waiting for that member, or too many tunnels are open: try again")
	}
	select {
	case answer := <-result:
		return answer, nil
	case <-ctx.Done():
		return PingResult{}, ctx.Err()
	case <-v.ctx.Done():
		return PingResult{}, net.ErrClosed
	}
}

func (c *controller) awaitsPing() bool {
	c.pings = slices.DeleteFunc(c.pings, func(p pingRequest) bool {
		select {
		case <-p.ended:
			return true
		default:
			return false
		}
	})
	return len(c.pings) > 0
}

// answerPings follows a reply by the current way.
func (c *controller) answerPings() {
	way, _ := c.finder.Current()
	if len(c.pings) == 0 || way.Kind != PathDirect && c.now.Sub(c.connected) < settleTime {
		return
	}
	c.publish()
	choice := c.finder.Choice()
	for _, p := range c.pings {
		p.result <- PingResult{way.Kind, way.Endpoint, way.Shown().Via, c.finder.Latency(), choice.Current.Loss, c.why(choice)}
	}
	c.pings = nil
}

// why puts a choice into words.
func (c *controller) why(choice path.Choice) (why string) {
	way, shunned := choice.Current.Way, describe(choice.Shunned.Way)
	switch {
	case choice.Cause == path.Slow:
		why = fmt.Sprintf("%s is slower, at %d ms", shunned, choice.Shunned.Latency.Milliseconds())
	case choice.Shunned.Loss > 0:
		why = fmt.Sprintf("%s loses %s of its probes", shunned, percent(choice.Shunned.Loss))
	case choice.Cause == path.Lossy:
		why = shunned + " has been losing packets, and is taken again if it stays sound"
	case way.IsLAN():
		why = "the member answers at a private address, which comes first"
	case way.Kind == path.Direct:
		why = "a direct path answers, and no other path has proved better"
	case way.Kind == path.Relay:
		why = "no direct path answers" + c.hindrance()
	default:
		why = "no path by UDP answers, directly or through a member" + c.hindrance()
	}
	if way.Kind == path.Relay && choice.Rivals > 0 {
		why += fmt.Sprintf("; this is the best of %d relays", choice.Rivals+1)
	}
	if loss := choice.Current.Loss; loss > 0 {
		why += fmt.Sprintf("; it loses %s of its probes, but no other path loses much less", percent(loss))
	}
	return why
}

func describe(way path.Way) string {
	if way.IsLAN() {
		return "the path to its private address"
	}
	return "the direct path"
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
