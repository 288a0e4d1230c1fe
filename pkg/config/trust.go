package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
	"github.com/mudler/edgevpn/pkg/trust/policy"
)

// Trust is what a node asks of its peers beyond the token.
type Trust struct {
	Guard        trust.Options
	Allow, Block []peer.ID
}

// TrustFlags are the flags of Trust.
func TrustFlags() []cli.Flag {
	const category = "Access"
	toggle := func(name, variable, usage string) cli.Flag {
		return &cli.BoolFlag{Name: name, Category: category, EnvVars: []string{variable}, Usage: usage}
	}
	list := func(name, variable, usage string) cli.Flag {
		return &cli.StringSliceFlag{Name: name, Category: category, EnvVars: []string{variable}, Usage: usage}
	}
	return []cli.Flag{
		list("allow-inbound", "EDGEVPNALLOWINBOUND",
			"let members reach only `WHAT` on this node: none, 22/tcp, icmp, service/NAME, file/NAME or egress, each with an optional @PEER_ID or @tag:TAG"),
		list("allow-peers", "EDGEVPNALLOWPEERS", "deal only with the members that have these peer `ID`s"),
		list("block-peers", "EDGEVPNBLOCKPEERS", "never deal with the members that have these peer `ID`s"),
		toggle("peerguard", "PEERGUARD", "keep a trust zone in an open network: the peers that hold an authorised key"),
		toggle("peergate", "PEERGATE", "deal only with the trust zone"),
		toggle("peergate-relaxed", "PEERGATE_RELAXED", "but with anybody while the zone is empty"),
		toggle("peergate-autoclean", "PEERGATE_AUTOCLEAN", "take peers that are no longer live off the zone's list"),
		&cli.StringFlag{
			Name: "peergate-auth", Category: category, EnvVars: []string{"PEERGATE_AUTH"},
			Usage: "this node's key, as `JSON`: " + authExample,
		},
		&cli.StringFlag{
			Name: "peergate-interval", Category: category, EnvVars: []string{"EDGEVPNPEERGATEINTERVAL"}, Value: "120",
			Usage: "run --peergate-autoclean every `SECONDS`",
		},
	}
}

const authExample = `{"ecdsa":{"private_key":"KEY"}}`

// ReadTrust reads TrustFlags.
func ReadTrust(c *cli.Context) (t Trust, err error) {
	inbound, err := restriction(c, "allow-inbound", "none, or what members may reach")
	if err != nil {
		return t, err
	}
	for _, text := range inbound {
		rule, err := policy.ParseInbound(text)
		if err != nil {
			return t, fmt.Errorf("--allow-inbound %q is not valid: %w", text, err)
		}
		t.Guard.Inbound = append(t.Guard.Inbound, rule)
	}
	allowed, err := restriction(c, "allow-peers", "at least one peer ID")
	if err != nil {
		return t, err
	}
	if t.Allow, err = peerIDs("allow-peers", allowed); err != nil {
		return t, err
	}
	if t.Block, err = peerIDs("block-peers", addressList(c, "block-peers")); err != nil {
		return t, err
	}
	t.Guard.PeerGuard, err = readPeerGuard(c)
	return t, err
}

// restriction reads a list that allows everything when it is missing, and so must not be empty by accident.
func restriction(c *cli.Context, flag, fix string) (items []string, err error) {
	for _, item := range c.StringSlice(flag) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	if items == nil && len(c.StringSlice(flag)) > 0 {
		return nil, invalid(flag, "", fix)
	}
	return items, nil
}

func peerIDs(flag string, texts []string) (ids []peer.ID, err error) {
	for _, text := range texts {
		id, err := peer.Decode(text)
		if err != nil {
			return nil, invalid(flag, text, "a peer ID, as `edgevpn status --json` shows them")
		}
		ids = append(ids, id)
	}
	return ids, nil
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
	if zone.Interval <= 0 {
		return nil, invalid("peergate-interval", c.String("peergate-interval"), "a positive number of seconds")
	}
	if auth := strings.TrimSpace(c.String("peergate-auth")); auth != "" {
		if zone.Key, err = peerguard.ParseAuth(auth); err != nil {
			return nil, fmt.Errorf("--peergate-auth is not valid (%w): give %s, with a key from `edgevpn peergater ecdsa-genkey`", err, authExample)
		}
	}
	return zone, nil
}

// Options returns the settings as options for node.New.
func (t Trust) Options() []node.Option {
	return []node.Option{node.WithTrust(t.Guard), node.WithAdmission(func(p peer.ID) error {
		if slices.Contains(t.Block, p) || t.Allow != nil && !slices.Contains(t.Allow, p) {
			return errors.New("it is in --block-peers, or not in --allow-peers")
		}
		return nil
	})}
}
