package portmap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	natpmp "github.com/jackpal/go-nat-pmp"
)

// pmpTimeout leaves room for one retransmission. The library's calls cannot be
// cancelled, so a shutdown may wait this long.
const pmpTimeout = 350 * time.Millisecond

type pmp struct{ client *natpmp.Client }

func newPMP(gateway netip.Addr) pmp {
	return pmp{natpmp.NewClientWithTimeout(gateway.AsSlice(), pmpTimeout)}
}

func (pmp) method() string { return "NAT-PMP" }

func (p pmp) address(context.Context) (netip.Addr, error) {
	answer, err := p.client.GetExternalAddress()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("NAT-PMP: %w", err)
	}
	return netip.AddrFrom4(answer.ExternalIPAddress), nil
}

func (p pmp) add(ctx context.Context, f forward) (forward, error) {
	if ctx.Err() != nil {
		return f, ctx.Err()
	}
	answer, err := p.client.AddPortMappingWithDuration(f.protocol, int(f.internal), int(f.external), f.life)
	if err != nil {
		return f, fmt.Errorf("NAT-PMP: %w", err)
	}
	f.external, f.life = answer.MappedExternalPort, time.Duration(answer.PortMappingLifetimeInSeconds)*time.Second
	if f.external == 0 || f.life == 0 {
		return f, errors.New("NAT-PMP: the gateway granted nothing")
	}
	return f, nil
}

func (p pmp) remove(_ context.Context, f forward) {
	_, _ = p.client.AddPortMapping(f.protocol, int(f.internal), 0, 0) // or else the lease runs out
}
