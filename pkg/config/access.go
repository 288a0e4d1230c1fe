package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
	"github.com/mudler/edgevpn/pkg/trust/policy"
	"github.com/mudler/edgevpn/pkg/trust/sso"
)

func accessFlags() []cli.Flag {
	return under("Access",
		listFlag("allow-inbound", "EDGEVPNALLOWINBOUND",
			"let members reach only `WHAT` on this node: none, 22/tcp, icmp, service/NAME, file/NAME or egress, each with an optional @PEER_ID, @tag:TAG, @user:EMAIL or @self"),
		listFlag("allow-peers", "EDGEVPNALLOWPEERS", "deal only with the members that have these peer `ID`s"),
		listFlag("block-peers", "EDGEVPNBLOCKPEERS", "never deal with the members that have these peer `ID`s"),
		textFlag("login", "EDGEVPNLOGIN", "join a managed network with this job's or pod's own ID tokens; `KIND` is github or kubernetes"),
		textFlag("flow-log", "EDGEVPNFLOWLOG", "write each flow that members open to this node, accepted or denied, as JSON to `FILE`, or to standard output for -"),
		offFlag("peerguard", "PEERGUARD", "keep a trust zone in an open network: the peers that hold an authorised key"),
		offFlag("peergate", "PEERGATE", "deal only with the trust zone"),
		offFlag("peergate-relaxed", "PEERGATE_RELAXED", "but with anybody while the zone is empty"),
		offFlag("peergate-autoclean", "PEERGATE_AUTOCLEAN", "take peers that are no longer live off the zone's list"),
		textFlag("peergate-auth", "PEERGATE_AUTH", "this node's key, as `JSON`: "+authExample),
		optionalFlag("peergate-interval", "EDGEVPNPEERGATEINTERVAL", "120", "run --peergate-autoclean every `SECONDS`"),
	)
}

const authExample = `{"ecdsa":{"private_key":"KEY"}}`

func readAccess(c *cli.Context, s *edgevpn.Config) (err error) {
	a := &s.Access
	a.Login, a.FlowLog = sso.Workload(strings.ToLower(strings.TrimSpace(c.String("login")))), strings.TrimSpace(c.String("flow-log"))
	// A list that was given but is empty must not allow everything, so it is not nil.
	if len(c.StringSlice("allow-inbound")) > 0 {
		a.Inbound = []policy.Rule{}
	}
	for _, text := range c.StringSlice("allow-inbound") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		rule, err := policy.ParseInbound(text)
		if err != nil {
			return fmt.Errorf("--allow-inbound %q is not valid: %w", text, err)
		}
		a.Inbound = append(a.Inbound, rule)
	}
	const fix = "a whole peer ID, which `edgevpn whois NAME` prints, since this holds before any name is known"
	if a.AllowPeers, err = readList(c, "allow-peers", fix, peer.Decode); err != nil {
		return err
	} else if a.AllowPeers == nil && len(c.StringSlice("allow-peers")) > 0 {
		a.AllowPeers = []peer.ID{}
	}
	if a.BlockPeers, err = parseList("block-peers", addressList(c, "block-peers"), fix, peer.Decode); err != nil {
		return err
	}
	a.PeerGuard, err = readPeerGuard(c)
	return err
}

func readPeerGuard(c *cli.Context) (_ *peerguard.Config, err error) {
	if !c.Bool("peerguard") {
		if c.Bool("peergate") {
			return nil, errors.New("--peergate would keep nobody out without --peerguard: give both")
		}
		return nil, nil
	}
	zone := &peerguard.Config{
		Gate: c.Bool("peergate"), Relaxed: c.Bool("peergate-relaxed"), AutoClean: c.Bool("peergate-autoclean"),
		Interval: parseInterval(c.String("peergate-interval")),
	}
	if zone.Interval == 0 && c.String("peergate-interval") != "" {
		return nil, invalid("peergate-interval", c.String("peergate-interval"), "a positive number of seconds")
	}
	if auth := strings.TrimSpace(c.String("peergate-auth")); auth != "" {
		if zone.Key, err = peerguard.ParseAuth(auth); err != nil {
			return nil, fmt.Errorf("--peergate-auth is not valid (%w): give %s, with a key from `edgevpn peergater ecdsa-genkey`", err, authExample)
		}
	}
	return zone, nil
}
