package protocol

// The streams of EdgeVPN 0.35. None carries a header, a length or a name, and
// one that is refused is reset.
const (
	// LegacyVPN carries one IP packet, in one write, and nothing back.
	LegacyVPN = "/edgevpn/0.1"
	// LegacyService carries one TCP connection to the peer's only service.
	LegacyService = "/edgevpn/service/0.1"
	// LegacyFile carries the bytes of the peer's only file back to the caller.
	LegacyFile = "/edgevpn/file/0.1"
	// LegacyEgress carries one HTTP/1.1 request, and its response back.
	LegacyEgress = "/edgevpn/egress/0.1"
)

// LocateProtocol asks a member where its 0.35 peers are, since those publish no
// addresses. The answer is one frame, of at most MaxLocateFrame bytes, that maps
// peer IDs to lists of multiaddresses. The caller sends nothing.
const (
	LocateProtocol = "/edgevpn/locate/1"
	MaxLocateFrame = 1 << 20
)
