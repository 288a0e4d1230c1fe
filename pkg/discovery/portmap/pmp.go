package portmap

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"
)

// The opcodes of NAT-PMP, and the sizes of their answers.
const (
	pmpAddress, pmpUDP, pmpTCP = 0, 1, 2
	pmpAddressSize, pmpMapSize = 12, 16
)

// pmp speaks NAT-PMP (RFC 6886).
type pmp struct{ Request }

func findPMP(_ context.Context, r Request) (router, error) { return pmp{r}, nil }

func (pmp) method() string { return "NAT-PMP" }

func (p pmp) add(ctx context.Context, f forward) (forward, error) {
	answer, err := exchange(ctx, p.Request, []byte{0, pmpAddress}, pmpAddressSize)
	if err != nil {
		return f, err
	}
	if f.outside = netip.AddrFrom4([4]byte(answer[8:])); !f.outside.IsGlobalUnicast() {
		return f, fmt.Errorf("%w: it has no outside address", errRefused)
	}
	if answer, err = exchange(ctx, p.Request, pmpRequest(f), pmpMapSize); err != nil {
		return f, err
	}
	f.external, f.life = binary.BigEndian.Uint16(answer[10:]), time.Duration(binary.BigEndian.Uint32(answer[12:]))*time.Second
	return f, nil
}

func (p pmp) remove(ctx context.Context, f forward) {
	f.external, f.life = 0, 0
	_, _ = exchange(ctx, p.Request, pmpRequest(f), pmpMapSize) // or else the lease runs out
}

func pmpRequest(f forward) []byte {
	request := []byte{0, pmpUDP, 0, 0}
	if f.protocol == "tcp" {
		request[1] = pmpTCP
	}
	request = binary.BigEndian.AppendUint16(request, f.internal)
	request = binary.BigEndian.AppendUint16(request, f.external)
	return binary.BigEndian.AppendUint32(request, uint32(f.life/time.Second))
}
