package lab

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// replyTimeout is how long an echo may take before it counts as lost.
const replyTimeout = time.Second

// Ping reports whether an echo request is answered within a second.
func (h *Host) Ping(to netip.Addr) bool {
	h.lab.t.Helper()
	return h.StartPing(to, time.Hour).Stop().Received > 0
}

// WaitPing pings until there is an answer, and returns how long that took.
func (h *Host) WaitPing(to netip.Addr, within time.Duration) time.Duration {
	h.lab.t.Helper()
	p := h.StartPing(to, 20*time.Millisecond)
	defer p.close()
	return p.WaitReplies(1, within)
}

// PingStats is what a Pinger saw.
type PingStats struct {
	Sent, Received, Lost int
	// LongestGap is the longest time without a reply, from start to stop.
	LongestGap time.Duration
}

// Pinger sends echo requests in the background.
type Pinger struct {
	host   *Host
	to     netip.Addr
	conn   net.PacketConn
	marker []byte // tells its replies from those of other pingers
	stop   func() // ends the sending, and waits for that
	close  func() // ends the receiving too

	mu     sync.Mutex  // guards the fields below
	sentAt []time.Time // by request number; zero once answered
	trips  []time.Duration
	gaps   gapMeter
}

// StartPing sends a request now and after every interval, until Stop.
func (h *Host) StartPing(to netip.Addr, interval time.Duration) *Pinger {
	h.lab.t.Helper()
	if !to.IsValid() {
		h.lab.t.Fatalf("lab: %s has no address to ping", h.Name)
	}
	network, request, reply := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, request, reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	p := &Pinger{host: h, to: to, conn: h.ListenPacket(network, ""), marker: []byte(rand.Text()), gaps: gapMeter{last: time.Now()}}

	var sender, receiver sync.WaitGroup
	stopped := make(chan struct{})
	sender.Go(func() { p.send(request, interval, stopped) })
	receiver.Go(func() { p.receive(reply) })
	p.stop = sync.OnceFunc(func() {
		close(stopped)
		sender.Wait()
	})
	p.close = func() {
		p.stop()
		_ = p.conn.Close()
		receiver.Wait()
	}
	h.lab.t.Cleanup(p.close)
	return p
}

func (p *Pinger) send(request icmp.Type, interval time.Duration, stopped <-chan struct{}) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for number := 0; ; number++ {
		p.mu.Lock()
		p.sentAt = append(p.sentAt, time.Now())
		p.mu.Unlock()

		echo := &icmp.Echo{
			ID: int(binary.BigEndian.Uint16(p.marker)), Seq: number,
			Data: binary.BigEndian.AppendUint32(bytes.Clone(p.marker), uint32(number)),
		}
		// A request that cannot be sent, for want of a route, is lost like any other.
		if packet, err := (&icmp.Message{Type: request, Body: echo}).Marshal(nil); err == nil {
			_, _ = p.conn.WriteTo(packet, &net.IPAddr{IP: p.to.AsSlice()})
		}
		select {
		case <-stopped:
			return
		case <-ticker.C:
		}
	}
}

func (p *Pinger) receive(reply icmp.Type) {
	buf := make([]byte, 1500)
	for {
		n, _, err := p.conn.ReadFrom(buf)
		if err != nil {
			return
		}
		message, err := icmp.ParseMessage(reply.Protocol(), buf[:n])
		if err != nil || message.Type != reply {
			continue
		}
		if echo, ok := message.Body.(*icmp.Echo); ok {
			if number, ours := bytes.CutPrefix(echo.Data, p.marker); ours && len(number) == 4 {
				p.record(int(binary.BigEndian.Uint32(number)))
			}
		}
	}
}

func (p *Pinger) record(number int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if number < len(p.sentAt) && !p.sentAt[number].IsZero() {
		p.trips, p.sentAt[number] = append(p.trips, time.Since(p.sentAt[number])), time.Time{}
		p.gaps.progress()
	}
}

// Stats returns the figures so far. Requests on their way count as lost.
func (p *Pinger) Stats() PingStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	sent, received := len(p.sentAt), len(p.trips)
	return PingStats{Sent: sent, Received: received, Lost: sent - received, LongestGap: p.gaps.longestSoFar()}
}

// Trips ends the pinging at once, and returns the round-trip times of the replies.
func (p *Pinger) Trips() []time.Duration {
	p.close()
	return p.trips
}

// WaitReplies waits for n further replies, and returns how long that took.
func (p *Pinger) WaitReplies(n int, within time.Duration) time.Duration {
	p.host.lab.t.Helper()
	want := p.Stats().Received + n
	return p.host.lab.Wait("echo replies from "+p.to.String()+" to "+p.host.Name, within,
		func() bool { return p.Stats().Received >= want })
}

// Stop ends the pinging, and waits up to a second for outstanding replies.
func (p *Pinger) Stop() PingStats {
	defer p.close()
	p.stop()
	gap := p.Stats().LongestGap
	poll(replyTimeout, func() bool { return p.Stats().Lost == 0 })
	stats := p.Stats()
	stats.LongestGap = gap
	return stats
}

// gapMeter finds the longest time without progress.
type gapMeter struct {
	last    time.Time
	longest time.Duration
}

func (g *gapMeter) progress() { g.longest, g.last = g.longestSoFar(), time.Now() }

func (g *gapMeter) longestSoFar() time.Duration { return max(g.longest, time.Since(g.last)) }
