package compat035_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	libp2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/node/nodetest"
	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/forward"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

func TestOldStreamsMeetTheAccessRules(t *testing.T) {
	t.Parallel()
	for rule, allowed := range map[string]bool{"service/web": true, "service/other": false} {
		t.Run(rule, func(t *testing.T) {
			p := newPair(t, "enforce", node.WithTrust(trust.Options{Inbound: []policy.Rule{must(policy.ParseInbound(rule))(t)}}))
			target := webServer(t)
			p.background(func(ctx context.Context) error {
				return forward.Expose(ctx, p.mesh, forward.Service{Name: "web", Target: target}, zap.NewNop())
			})
			answer, err := p.call(protocol.ServicesBucket, "web", standin.Service, fmt.Sprintf(webRequest, target))
			if allowed {
				wantPage(t, answer, err)
			} else if !errors.Is(err, network.ErrReset) {
				t.Errorf("got %q, %v", answer, err)
			}
		})
	}
}

func TestBothGatesOpen(t *testing.T) {
	t.Parallel()
	for _, stored := range []bool{true, false} {
		t.Run(fmt.Sprint("with the predecessor's ledger: ", stored), func(t *testing.T) {
			m := newMixed(t)
			private, public, _ := peerguard.GenerateKey()
			key := must(peerguard.ParseAuth(`{"ecdsa":{"private_key":"` + private + `"}}`))(t)
			old := m.old(standin.Config{Mode: "enforce", Gate: true}, "10.1.0.2")
			old.Put(protocol.TrustKeysBucket, "ecdsa_1", public)
			old.Put(protocol.TrustZoneBucket, old.ID().String(), "")
			var settings compat035.Settings
			if stored {
				must(0, json.Unmarshal([]byte(text(old.Block())), &settings.Stored))(t)
			}
			a := m.native("a", blockchain.Enforce, "10.1.0.1",
				node.WithWire(compat035.New(settings)), node.WithTrust(trust.Options{PeerGuard: &peerguard.Config{Key: key, Gate: true}}))
			m.connect(old, a)
			if !stored {
				m.wait("the warning", func() bool { return warns(a, "legacy-gated", old.ID().String()) })
				if isMember(a, old.ID()) || a.Counters()["legacy_blocks_sent"] > 0 {
					t.Errorf("a peer got in by listing itself: %v", a.Counters())
				}
				nodetest.Ledger(a).Add(protocol.TrustZoneBucket, map[string]any{old.ID().String(): "ok"})
			}
			m.waitOwner(a, "10.1.0.2", old.ID())
			m.waitSeen(old, "10.1.0.1", a)
		})
	}
}

func TestAManagedNetworkHasNoOldWire(t *testing.T) {
	m := newMixed(t)
	m.Token.Admin = "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	a := m.StartAlone("a")
	spoken := a.Host().Mux().Protocols()
	if node.PartsOf(a).Wire != wire.None() || slices.ContainsFunc(spoken, func(id libp2pprotocol.ID) bool {
		return strings.Contains(string(id), "sub/") || strings.HasSuffix(string(id), "/0.1")
	}) {
		t.Errorf("it speaks %v", spoken)
	}
}

func TestACopiedBlockAdmitsNobodyButItsAuthor(t *testing.T) {
	m := newMixed(t)
	a := m.native("a", blockchain.Enforce, "10.1.0.1")
	old := m.old(standin.Config{Mode: "enforce", Quiet: true}, "")
	old.BeUser()
	old.Put(notes, "key", "value")
	sealed := old.Seal(old.Block())

	m.Token.OTP.Crypto.Key = "it has the topic, and a message that it cannot open"
	stranger := m.old(standin.Config{Mode: "enforce", Quiet: true}, "", a)
	m.wait("the copy", func() bool { stranger.PublishData(sealed); return valueAt(a, notes, "key") != "" })
	m.connect(old, a)
	m.wait("the original", func() bool { old.PublishData(sealed); return node.PartsOf(a).Wire.Carries(old.ID()) })
	if node.PartsOf(a).Wire.Carries(stranger.ID()) || nodetest.Ledger(a).IsOwnerLive(stranger.ID()) {
		t.Errorf("the stranger was admitted: %+v", a.Members())
	}
}

// Such is 0.35's api command.
func TestAPeerWithNoEntryStillSharesTheLedger(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"off", "enforce"} {
		t.Run(mode, func(t *testing.T) {
			m := newMixed(t)
			a := m.native("a", blockchain.Observe, "10.1.0.1")
			old := m.old(standin.Config{Mode: mode, Quiet: true}, "", a)
			m.wait("entries to cross", func() bool {
				old.Put(notes, "key", "value")
				old.Publish(old.Block())
				<-time.After(50 * time.Millisecond)
				return valueAt(a, notes, "key") != "" && old.Live(a.ID())
			})
			// A signed value names its writer, and a bare one nobody.
			if node.PartsOf(a).Links.HasExempt() != (mode == "enforce") || slices.Contains(inTheWay(a), old.ID()) != (mode == "off") {
				t.Errorf("admitted %v, rollout %+v", node.PartsOf(a).Links.HasExempt(), node.PartsOf(a).Wire.Rollout())
			}
		})
	}
}
