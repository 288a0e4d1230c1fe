package compat035_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/internal/standin"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// callByHand reaches a service as programs written for 0.35 do.
func callByHand(t *testing.T, from host.Host, owner peer.ID, target string) (string, error) {
	s, err := from.NewStream(t.Context(), owner, standin.Service)
	if err != nil {
		return "", err
	}
	defer s.Close()
	if _, err := fmt.Fprintf(s, webRequest, target); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(s)
	return string(answer), err
}

// offerWeb starts the owner of the service "web" and another member, which knows of it.
func (m mixed) offerWeb(target string, options ...node.Option) (owner, caller *node.Node) {
	owner = m.native("owner", blockchain.Off, "", append(options, services.RegisterService(nil, 0, "web", target)...)...)
	caller = m.native("caller", blockchain.Off, "")
	m.wait("the offer", func() bool { return valueAt(caller, protocol.ServicesBucket, "web") != "" })
	return owner, caller
}

func TestAMemberCallsAServiceByHand(t *testing.T) {
	m, target := newMixed(t), webServer(t)
	owner, caller := m.offerWeb(target)
	answer, err := callByHand(t, caller.Host(), owner.ID(), target)
	wantPage(t, answer, err)

	// With no connection, and no address that libp2p knows of.
	for range 3 {
		must(0, caller.Host().Network().ClosePeer(owner.ID()))(t)
		caller.Host().Peerstore().ClearAddrs(owner.ID())
		answer, err = callByHand(t, caller.Host(), owner.ID(), target)
		wantPage(t, answer, err)
	}
}

func TestACallByHandMeetsTheAccessRules(t *testing.T) {
	t.Parallel()
	for rule, allowed := range map[string]bool{"service/web": true, "service/other": false} {
		t.Run(rule, func(t *testing.T) {
			m, target := newMixed(t), webServer(t)
			owner, caller := m.offerWeb(target, node.WithTrust(trust.Options{Inbound: []policy.Rule{must(policy.ParseInbound(rule))(t)}}))
			answer, err := callByHand(t, caller.Host(), owner.ID(), target)
			if allowed {
				wantPage(t, answer, err)
			} else if !errors.Is(err, network.ErrReset) {
				t.Errorf("got %q, %v", answer, err)
			}
		})
	}
}

func TestACallByHandNeedsTheToken(t *testing.T) {
	m, target := newMixed(t), webServer(t)
	owner, _ := m.offerWeb(target)
	m.Token.OTP.Crypto.Key = "that of another network"
	stranger := m.old(standin.Config{Mode: "off"}, "", owner)
	stranger.BeUser()
	if answer, err := callByHand(t, stranger.Host, owner.ID(), target); err == nil {
		t.Errorf("got %q", answer)
	}
}
