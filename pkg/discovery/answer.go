package discovery

import (
	"encoding/binary"
	"slices"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-msgio/pbio"
)

// discreetHost filters what the library's server answers, which is otherwise every
// address that the host knows of a peer. A stranger is told only those that fit its own.
type discreetHost struct{ host.Host }

func (h discreetHost) SetStreamHandler(id protocol.ID, serve network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s network.Stream) {
		if known, ok := h.Host.(interface{ IsMember(peer.ID) bool }); !ok || !known.IsMember(s.Conn().RemotePeer()) {
			s = &discreetStream{Stream: s}
		}
		serve(s)
	})
}

type discreetStream struct {
	network.Stream
	pending []byte
}

// Write holds an answer back until it is whole. The library writes one at a time.
func (s *discreetStream) Write(p []byte) (int, error) {
	s.pending = append(s.pending, p...)
	size, start := binary.Uvarint(s.pending)
	if start <= 0 || uint64(len(s.pending)-start) < size {
		return len(p), nil
	}
	answer := new(pb.Message)
	err := pb.Unmarshal(s.pending[start:], answer)
	if s.pending = nil; err != nil {
		return 0, err
	}
	scope := scopeOf(s.Conn())
	for _, named := range slices.Concat(answer.GetCloserPeers(), answer.GetProviderPeers()) {
		addrs := scope.Filter(named.Addresses())
		named.Addrs = nil
		for _, addr := range addrs {
			named.Addrs = append(named.Addrs, addr.Bytes())
		}
	}
	return len(p), pbio.NewDelimitedWriter(s.Stream).WriteMsg(answer)
}
