package vpn

import (
	"strings"
	"sync/atomic"

	"github.com/mudler/edgevpn/pkg/vpn/packet"
)

type counter int

// The counters, in the order of counterNames. docs/internals/tunnel.md explains each.
const (
	dropNoRoute counter = iota
	dropNoSession
	dropTooLarge
	dropStreamBacklog
	dropSendFailed
	dropMalformed
	dropUnknownKey
	dropForged
	dropReplay
	dropIncomplete
	dropSource
	dropDestination
	dropFiltered
	dropWriteFailed
	dropControlBacklog
	dropHandshakeRate
	dropSessionLimit
	dropRelayOff
	dropRelayNoPath
	dropRelayCap
	relayedDatagrams
	relayedBytes
	handshakes
	handshakeFailures
	rekeys
	pathChanges
	portSearches
	jumboDatagrams
	multicastSent
	multicastReceived
	dropMulticastRate
	counterCount
)

const counterNames = `
	drop_no_route drop_no_session drop_too_large drop_stream_backlog drop_send_failed
	drop_malformed drop_unknown_key drop_forged drop_replay drop_incomplete
	drop_source drop_destination drop_filtered drop_write_failed drop_control_backlog drop_handshake_rate drop_session_limit
	drop_relay_off drop_relay_no_path drop_relay_cap relayed_datagrams relayed_bytes
	handshakes handshake_failures rekeys path_changes port_searches jumbo_datagrams
	multicast_sent multicast_received drop_multicast_rate`

type counters [counterCount]atomic.Uint64

func (c *counters) add(which counter, n int) {
	if n > 0 {
		c[which].Add(uint64(n))
	}
}

// Counters returns the tunnel's totals by name. Those that start with
// "tunnel_drop_" count what was dropped, by reason.
func (v *VPN) Counters() map[string]uint64 {
	totals := make(map[string]uint64, counterCount)
	for i, name := range strings.Fields(counterNames) {
		totals["tunnel_"+name] = v.counters[i].Load()
	}
	return totals
}

// Volume is an amount of IP packets, each segment of a super-packet being one.
type Volume struct{ Packets, Bytes uint64 }

func (v *Volume) count(p *packet.Packet) {
	count := p.Count()
	v.Packets += uint64(count)
	v.Bytes += uint64(len(p.Data) + (count-1)*p.Payload)
}

// total is a Volume that several goroutines add to.
type total struct{ packets, bytes atomic.Uint64 }

func (t *total) add(v Volume) {
	t.packets.Add(v.Packets)
	t.bytes.Add(v.Bytes)
}

func (t *total) load() Volume { return Volume{t.packets.Load(), t.bytes.Load()} }

func (v *VPN) noteSent(to *remote, volume Volume) {
	v.sent.add(volume)
	to.tx.Add(volume.Bytes)
}

func (v *VPN) noteReceived(from *remote, volume Volume) {
	v.received.add(volume)
	from.rx.Add(volume.Bytes)
}

// Traffic returns all that this host has received and sent through the tunnel.
// The totals never fall, and leave out what was relayed for others.
func (v *VPN) Traffic() (received, sent Volume) { return v.received.load(), v.sent.load() }
