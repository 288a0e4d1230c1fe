// Package path decides by which way datagrams go to one peer, and how large
// they may be. It does no I/O and reads no clock: it is told what arrived and
// when, and asks its Wire to send probes and signals.
package path

import (
	"net/netip"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/platform"
)

// Kind is a sort of path.
type Kind uint8

const (
	// Idle is no path at all.
	Idle Kind = iota
	// Direct is UDP from one member to the other.
	Direct
	// Relay is UDP through a member that passes on ciphertext.
	Relay
	// Stream is a libp2p stream, over whatever libp2p could connect by, or a relay that one of the ends reaches so.
	Stream
)

// String returns the name that status shows.
func (k Kind) String() string { return [...]string{"idle", "direct", "relay", "stream"}[k] }

// Way is one path to a peer.
type Way struct {
	Kind     Kind
	Endpoint netip.AddrPort // if Direct
	// Local is our end of a direct way. It is zero where the host chooses.
	Local platform.Local
	Via   peer.ID // if Relay, and if a Stream leads through one
}

// To returns the direct way to an endpoint.
func To(endpoint netip.AddrPort) Way { return Way{Kind: Direct, Endpoint: endpoint} }

// Through returns the way through a relay.
func Through(relay peer.ID) Way { return Way{Kind: Relay, Via: relay} }

// OverStream returns the way over the session's stream.
func OverStream() Way { return Way{Kind: Stream} }

// StreamThrough returns the way through a relay on which either hop may be a stream.
func StreamThrough(relay peer.ID) Way { return Way{Kind: Stream, Via: relay} }

// Far returns the way without our end of it.
func (w Way) Far() Way {
	w.Local = platform.Local{}
	return w
}

// Shown returns the way as users see it. To them a stream is one path, with a circuit or with envelopes.
func (w Way) Shown() Way {
	if w.Kind == Stream {
		return OverStream()
	}
	return w
}

// IsLAN reports whether the way leads straight to a private address.
func (w Way) IsLAN() bool {
	addr := w.Endpoint.Addr()
	return w.Kind == Direct && (addr.IsPrivate() || addr.IsLoopback() || addr.IsLinkLocalUnicast())
}

// rank orders ways before anything has been measured. Lower is better.
func (w Way) rank() int {
	if w.IsLAN() {
		return 0
	}
	if w == OverStream() {
		return int(Stream) + 1
	}
	return int(w.Kind)
}
