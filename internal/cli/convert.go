package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/api/client"
	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/node/state"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust"
	"github.com/mudler/edgevpn/pkg/trust/recovery"
)

const restartAdvice = "Restart the daemon here, with the token that it has now (`sudo systemctl restart edgevpn`)."

// openNode is a running node of an open network that has yet to be converted.
type openNode struct {
	*client.Client
	slot    state.Slot
	network protocol.NetworkID
	self    peer.ID
	entries []types.Entry
}

func findOpenNode(c *cli.Context) (*openNode, error) {
	found, err := findDaemon(c, state.RoleVPN, state.RoleNode)
	if err != nil {
		return nil, err
	}
	n := &openNode{Client: found.client, slot: state.Slot{Folder: filepath.Dir(found.socket)}}
	if _, err := trust.ReadToken(n.slot); !errors.Is(err, trust.ErrOpenNetwork) {
		return nil, errors.New("this network is managed already")
	} else if root, err := trust.ConfirmedAdmin(n.slot); err != nil {
		return nil, err
	} else if root != "" {
		return nil, fmt.Errorf("the admin key %s is confirmed here already: restart the daemon", root)
	}
	if n.network, err = protocol.ParseNetworkID(filepath.Base(filepath.Dir(n.slot.Folder))); err != nil {
		return nil, err
	}
	status, err := n.Status(c.Context)
	if err != nil {
		return nil, err
	}
	n.self = peer.ID(status.Self.ID)
	n.entries, err = n.Entries(c.Context)
	return n, err
}

// writerOf returns "" where EdgeVPN 0.35 has left the writer out.
func writerOf(e types.Entry) peer.ID { return peer.ID(e.Owner) }

// holdings takes for members the nodes that are on line, and those that a zone needs.
func (n *openNode) holdings(dropped []peer.ID) (trust.Holdings, error) {
	h := trust.Holdings{Members: map[peer.ID]string{n.self: ""}, Routes: map[string][]peer.ID{}, Zones: map[string][]peer.ID{}}
	entries := slices.DeleteFunc(slices.Clone(n.entries), func(e types.Entry) bool { return writerOf(e) == "" || slices.Contains(dropped, writerOf(e)) })
	for _, e := range entries {
		if e.Bucket == protocol.NodesBucket || e.Bucket == protocol.ZonesBucket || e.Bucket == protocol.ZoneRecordsBucket {
			h.Members[writerOf(e)] = ""
		}
	}
	for _, e := range entries {
		id := writerOf(e)
		var name protocol.Name
		var routes protocol.Routes
		var machine protocol.Machine
		switch _, isMember := h.Members[id]; {
		case !isMember && e.Live && e.Bucket == protocol.MachinesBucket:
			return h, fmt.Errorf("the member at %.64q runs EdgeVPN 0.35, which a managed network cannot have: upgrade it, or add --drop %s", e.Key, id)
		case !isMember:
		case e.Bucket == protocol.NamesBucket && e.Value.Unmarshal(&name) == nil && !name.Published:
			h.Members[id] = e.Key
		case e.Bucket == protocol.RoutesBucket && e.Value.Unmarshal(&routes) == nil:
			for _, subnet := range routes.Subnets {
				h.Routes[subnet.String()] = append(h.Routes[subnet.String()], id)
			}
			if routes.Exit {
				h.Exits = append(h.Exits, id)
			}
		case e.Bucket == protocol.EgressBucket:
			h.Exits = append(h.Exits, id)
		case e.Bucket == protocol.MachinesBucket && e.Value.Unmarshal(&machine) == nil && machine.Device != "":
			h.Gateways = append(h.Gateways, id)
		}
	}
	slices.Sort(h.Exits)
	slices.Sort(h.Gateways)
	h.Exits, h.Gateways = slices.Compact(h.Exits), slices.Compact(h.Gateways)
	return h, nil
}

// dropped returns the members that --drop names.
func (n *openNode) dropped(c *cli.Context) (ids []peer.ID, _ error) {
	finder, err := newFinder(c.Context, n.Client, nil)
	if err != nil {
		return nil, err
	}
	for _, word := range c.StringSlice("drop") {
		who, err := finder.Find(word, trust.ToRemove)
		if doubt, ok := errors.AsType[*trust.UnconfirmedError](err); ok {
			who, err = doubt.Key, nil // there is no admin yet, and a name is its first claimant's
		}
		if err != nil {
			return nil, fmt.Errorf("--drop: %w", err)
		} else if who.ID == n.self {
			return nil, fmt.Errorf("--drop %q is this node: name another member, from the list that this command prints", clip(word, 64))
		}
		ids = append(ids, who.ID)
	}
	return ids, nil
}

func (n *openNode) plan(c *cli.Context) (trust.Holdings, error) {
	dropped, err := n.dropped(c)
	if err != nil {
		return trust.Holdings{}, err
	}
	h, err := n.holdings(dropped)
	if err != nil {
		return h, err
	}
	zones, err := n.Zones(c.Context)
	for _, z := range zones {
		if owner := peer.ID(z.Owner); !slices.Contains(dropped, owner) {
			h.Zones[z.Name] = []peer.ID{owner}
		}
	}
	return h, err
}

// adoptOrphans writes anew what keys that will be no members have left in open buckets, since it would go with them.
func (n *openNode) adoptOrphans(c *cli.Context, members map[peer.ID]string) error {
	owned := map[string]bool{protocol.RosterBucket: true}
	for _, e := range n.entries {
		if _, stays := members[writerOf(e)]; stays {
			continue
		} else if _, asked := owned[e.Bucket]; !asked {
			why, err := n.Why(c.Context, e.Bucket, e.Key)
			if err != nil {
				return err
			}
			owned[e.Bucket] = why.Owned
		}
		if owned[e.Bucket] {
			continue
		} else if err := n.Set(c.Context, e.Bucket, e.Key, e.Value); err != nil {
			return fmt.Errorf("the network stays open, because %.64q in %.64q cannot be kept: %w", e.Key, e.Bucket, err)
		}
	}
	return nil
}

func agreeToConvert(c *cli.Context, h trust.Holdings) error {
	out := newTable(c.App.ErrWriter)
	out.row("MEMBER", "NAME", "GRANTED")
	for _, id := range slices.Sorted(maps.Keys(h.Members)) {
		var granted []string
		for _, grants := range []map[string][]peer.ID{h.Routes, h.Zones, {"exit": h.Exits, "gateway": h.Gateways}} {
			for _, what := range slices.Sorted(maps.Keys(grants)) {
				if slices.Contains(grants[what], id) {
					granted = append(granted, what)
				}
			}
		}
		out.row(id.String(), orDash(h.Members[id]), orDash(strings.Join(granted, ", ")))
	}
	if err := out.flush(); err != nil || c.Bool("yes") {
		return err
	}
	if in, isFile := c.App.Reader.(io.Writer); isFile && isTerminal(in) && isTerminal(c.App.ErrWriter) {
		_, _ = fmt.Fprint(c.App.ErrWriter, "Admit these, under those names? [y/N] ")
		if agrees(c.Context, bufio.NewScanner(c.App.Reader)) {
			return nil
		}
	}
	return errors.New("nothing was changed: add --yes to admit these members, and --drop ID for each stranger among them")
}

func convertNetwork(c *cli.Context, _ []string) error {
	n, err := findOpenNode(c)
	if err != nil {
		return err
	}
	h, err := n.plan(c)
	if err != nil {
		return err
	} else if err := agreeToConvert(c, h); err != nil {
		return err
	} else if err := n.adoptOrphans(c, h.Members); err != nil {
		return err
	}
	secret := recovery.New()
	conversion, err := trust.Convert(n.network, n.self, h, secret)
	if err != nil {
		return err
	}
	var texts [][]byte
	for _, s := range conversion.Statements {
		texts = append(texts, s.Text())
		if err := n.Set(c.Context, protocol.RosterBucket, s.ID().String(), types.Data(s.Text())); err != nil {
			return fmt.Errorf("the network stays open: %w", err)
		}
	}
	keyPath, err := conversion.SaveKey(n.slot)
	if err == nil {
		_, err = trust.Confirm(n.slot, n.network, conversion.Root, texts)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.App.Writer, conversion.Root)
	notes := newTable(c.App.ErrWriter)
	notes.row("That is the admin key. On each other member, run: sudo edgevpn network confirm " + conversion.Root.String())
	notes.row(restartAdvice)
	adviseOnKeys(notes, keyPath, secret)
	return errors.Join(err, notes.flush())
}

func confirmAdmin(c *cli.Context, given []string) error {
	root, err := peer.Decode(strings.TrimSpace(given[0]))
	if err != nil {
		return fmt.Errorf("%q is no admin key: give the one that `edgevpn network convert` printed", clip(given[0], 64))
	}
	n, err := findOpenNode(c)
	if err != nil {
		return err
	}
	var texts [][]byte
	for _, e := range n.entries {
		if e.Bucket == protocol.RosterBucket {
			texts = append(texts, []byte(e.Value))
		}
	}
	r, err := trust.Confirm(n.slot, n.network, root, texts)
	if err != nil {
		return err
	}
	out := newTable(c.App.Writer)
	if _, isMember := r.Member(n.self); !isMember {
		out.row("This node is not among the members: have the admin run `edgevpn members add " + n.self.String() + "`.")
	}
	out.row(restartAdvice)
	return out.flush()
}
