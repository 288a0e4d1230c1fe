package portmap

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"
	"time"
)

const (
	pcpVersion, pcpMap = 2, 1
	// Where the fields of a MAP request and its answer begin. Only the request has the client's address.
	pcpLife, pcpClient, pcpNonce, pcpProtocol, pcpInternal, pcpExternal, pcpOutside, pcpSize = 4, 8, 24, 36, 40, 42, 44, 60
)

// pcp speaks the Port Control Protocol (RFC 6887).
type pcp struct{ Request }

func findPCP(_ context.Context, r Request) (router, error) { return pcp{r}, nil }

func (pcp) method() string { return "PCP" }

func (p pcp) add(ctx context.Context, f forward) (forward, error) {
	answer, err := exchange(ctx, p.Request, p.encode(f), pcpSize)
	if err != nil {
		return f, err
	}
	return p.decode(f, answer)
}

func (p pcp) remove(ctx context.Context, f forward) {
	f.external, f.life = 0, 0
	_, _ = exchange(ctx, p.Request, p.encode(f), pcpSize) // or else the lease runs out
}

// encode asks for f at any IPv4 address.
func (p pcp) encode(f forward) []byte {
	request, client, outside := make([]byte, pcpSize), p.Local.As16(), netip.IPv4Unspecified().As16()
	request[0], request[1], request[pcpProtocol] = pcpVersion, pcpMap, syscall.IPPROTO_UDP
	if f.protocol == "tcp" {
		request[pcpProtocol] = syscall.IPPROTO_TCP
	}
	binary.BigEndian.PutUint32(request[pcpLife:], uint32(f.life/time.Second))
	copy(request[pcpClient:], client[:])
	copy(request[pcpNonce:], p.Nonce[:])
	binary.BigEndian.PutUint16(request[pcpInternal:], f.internal)
	binary.BigEndian.PutUint16(request[pcpExternal:], f.external)
	copy(request[pcpOutside:], outside[:])
	return request
}

// decode reads what an answer that has passed check grants for f.
func (p pcp) decode(f forward, answer []byte) (forward, error) {
	request := p.encode(f)
	same := func(from, to int) bool { return bytes.Equal(answer[from:to], request[from:to]) }
	if !same(pcpNonce, pcpProtocol+1) || !same(pcpInternal, pcpExternal) {
		return f, errors.New("the answer is to another request")
	}
	f.life = time.Duration(binary.BigEndian.Uint32(answer[pcpLife:])) * time.Second
	f.external, f.outside = binary.BigEndian.Uint16(answer[pcpExternal:]), netip.AddrFrom16([16]byte(answer[pcpOutside:])).Unmap()
	return f, nil
}
