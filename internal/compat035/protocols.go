package compat035

// The streams of EdgeVPN 0.35. None carries a header, a length or a name, and
// one that is refused is reset.
const (
	// packetProtocol carries one IP packet, in one write, and nothing back.
	packetProtocol = "/edgevpn/0.1"
	// serviceProtocol carries one TCP connection to the peer's only service.
	serviceProtocol = "/edgevpn/service/0.1"
	// fileProtocol carries the bytes of the peer's only file back to the caller.
	fileProtocol = "/edgevpn/file/0.1"
	// exitProtocol carries one HTTP/1.1 request, and its response back.
	exitProtocol = "/edgevpn/egress/0.1"
)

// locateProtocol asks a member where its 0.35 peers are, since those publish no
// addresses. The answer is one frame, of at most maxLocateFrame bytes, that maps
// peer IDs to lists of multiaddresses. The caller sends nothing.
const (
	locateProtocol = "/edgevpn/locate/1"
	maxLocateFrame = 1 << 20
)
