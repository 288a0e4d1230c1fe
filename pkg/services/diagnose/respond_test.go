package diagnose_test

import (
	"errors"
	"io"
	"net/netip"
	"reflect"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/internal/daemontest"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/diagnose"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

func TestAMemberIsToldOnlyOfItsOwnAllowedAttempts(t *testing.T) {
	shared := token.Generate(token.DefaultInterval)
	config := daemontest.Config(t, shared, "db")
	ssh, err := policy.ParseInbound("22")
	if err != nil {
		t.Fatal(err)
	}
	config.Access.Inbound = []policy.Rule{ssh}
	db := daemontest.Start(t, config)
	config = daemontest.Config(t, shared, "laptop")
	config.Network.Bootstrap = []ma.Multiaddr{ma.StringCast(db.Node().ListenAddrs()[0])}
	laptop := daemontest.Start(t, config)
	address := func(d *edgevpn.Daemon) netip.Addr { return protocol.DerivedAddress(shared.ID(), []byte(d.Node().ID())) }
	ask := func(client netip.Addr, port uint16) (network.Stream, protocol.PortAccess) {
		s, err := laptop.Node().OpenStream(t.Context(), db.Node().ID(), protocol.PortProtocol)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = s.Reset() })
		_ = protocol.WriteFrame(s, protocol.PortQuery{Client: client, Server: netip.AddrPortFrom(address(db), port)}) // one that is busy reads nothing
		access, err := protocol.ReadFrame[protocol.PortAccess](s, protocol.MaxPortFrame)
		if err != nil {
			t.Fatal(err)
		}
		return s, access
	}
	nodetest.WaitMember(t, laptop.Node(), db.Node().ID())
	nodetest.Wait(t, "db to know the laptop's address", func() bool { _, err := db.WhoIs(address(laptop).String()); return err == nil })

	for want, q := range map[protocol.PortAccess]netip.AddrPort{
		protocol.PortRestricted: netip.AddrPortFrom(address(laptop), 23), protocol.PortStranger: netip.AddrPortFrom(address(db), 22),
	} {
		s, access := ask(q.Addr(), q.Port())
		if _, err := protocol.ReadFrame[protocol.PortReport](s, protocol.MaxPortFrame); access != want || !errors.Is(err, io.EOF) {
			t.Errorf("got %q and then %v, want %q and the end", access, err, want)
		}
	}

	s, access := ask(address(laptop), 22)
	_ = s.CloseWrite()
	if report, err := protocol.ReadFrame[protocol.PortReport](s, protocol.MaxPortFrame); access != protocol.PortAllowed || err != nil || !reflect.DeepEqual(report, protocol.PortReport{}) {
		t.Errorf("of an attempt that was never made: %q, %+v, %v", access, report, err)
	}

	for range diagnose.MaxWatchesPerMember + 1 {
		_, access = ask(address(laptop), 22)
	}
	if access != protocol.PortBusy {
		t.Errorf("past the limit: %q", access)
	}
}
