package hostfilter

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/nft"
)

const (
	firewalldTable = "firewalld"
	// reloadTable drops all new connections for as long as firewalld reloads.
	reloadTable = "firewalld_policy_drop"
)

// editNftables reports whether another attempt might do better.
func (r *Result) editNftables(tunnel string, want []Opening) (again bool) {
	all, err := new(nftables.Conn).ListChains()
	if err != nil {
		r.Err = fmt.Errorf("list the chains of nftables: %w", err)
		return true
	}
	for _, base := range all {
		r.HasFirewalld = r.HasFirewalld || base.Table.Name == firewalldTable
		if !filters(base) {
			continue
		}
		reader := newRuleReader(base.Table, tunnel)
		c := reader.chain(base)
		e, err := c.plan(tunnel, want), reader.err
		if err == nil && !e.empty() {
			err = writeNftables(base, c, e)
		}
		owned := errors.Is(err, unix.EPERM)
		if owned && base.Table.Name == firewalldTable {
			r.AskFirewalld = true
			continue
		}
		again = again || err != nil && !owned
		r.note(c, e, err)
	}
	return again
}

func (rr *ruleReader) chain(base *nftables.Chain) chain {
	return chain{
		name: fmt.Sprintf("the chain %s of the nftables table %s", base.Name, base.Table.Name), hook: Hook(*base.Hooknum),
		has4: base.Table.Family != nftables.TableFamilyIPv6, has6: base.Table.Family != nftables.TableFamilyIPv4,
		drops: base.Policy != nil && *base.Policy == nftables.ChainPolicyDrop, rules: rr.rules(base.Name), subchain: rr.rules,
	}
}

// filters reports whether a chain is another program's, and may refuse what comes by the tunnel.
func filters(c *nftables.Chain) bool {
	// firewalld lets in whatever has been redirected, and is asked for any other port.
	return isOthersFilter(c) && (Hook(*c.Hooknum) == Forward || Hook(*c.Hooknum) == Input && c.Table.Name != firewalldTable)
}

func isOthersFilter(c *nftables.Chain) bool {
	switch f, name := c.Table.Family, c.Table.Name; {
	case f != nftables.TableFamilyIPv4 && f != nftables.TableFamilyIPv6 && f != nftables.TableFamilyINet,
		c.Hooknum == nil, c.Type != nftables.ChainTypeFilter,
		name == reloadTable, strings.HasPrefix(name, "edgevpn-"), strings.HasPrefix(name, "edgevpn."):
		return false
	default:
		return true
	}
}

func writeNftables(base *nftables.Chain, c chain, e edit) error {
	conn, err := nft.Connect()
	if err != nil {
		return err
	}
	for _, o := range e.add {
		added := &nftables.Rule{
			Table: base.Table, Chain: base, Exprs: o.expressions(base, e.tunnel),
			UserData: userdata.AppendString(nil, userdata.TypeComment, o.comment(e.tunnel)),
		}
		if e.before == len(c.rules) {
			conn.AddRule(added)
		} else {
			added.Position = c.rules[e.before].handle
			conn.InsertRule(added)
		}
	}
	for _, i := range e.remove {
		if err := conn.DelRule(&nftables.Rule{Table: base.Table, Chain: base, Handle: c.rules[i].handle}); err != nil {
			return err
		}
	}
	return conn.Flush()
}

// expressions returns the opening as a rule. In a chain of iptables that is one which iptables
// could have written, since a single other rule makes it refuse to work on the whole table.
func (o Opening) expressions(base *nftables.Chain, tunnel string) (all []expr.Any) {
	equals := func(value []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value} }
	masked := func(mask []byte) expr.Any {
		return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
	}
	addr := o.Network.Addr()
	family, offset, size := byte(unix.NFPROTO_IPV6), uint32(24), uint32(addr.BitLen()/8)
	if addr.Is4() {
		family, offset = unix.NFPROTO_IPV4, 16
	}
	side := expr.MetaKeyIIFNAME
	if o.ToTunnel {
		side, offset = expr.MetaKeyOIFNAME, offset-size
	}
	if !o.Outside {
		all = append(all, nft.Meta(side), equals([]byte(tunnel+"\x00")))
	}
	if base.Table.Family == nftables.TableFamilyINet {
		all = append(all, nft.Family(family)...)
	}
	if o.Network.Bits() > 0 {
		all = append(all, &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
			masked(net.CIDRMask(o.Network.Bits(), addr.BitLen())), equals(o.Network.Masked().Addr().AsSlice()))
	}
	switch ofIptables := base.Table.Family != nftables.TableFamilyINet && (base.Name == "FORWARD" || base.Name == "INPUT"); {
	case ofIptables:
		if o.Port != 0 {
			all = append(all, nft.Protocol(o.Protocol)...)
		}
		for _, m := range o.extensions() {
			all = append(all, &expr.Match{Name: m.name, Rev: uint32(m.revision), Info: new(xt.Unknown(m.info))})
		}
	case o.Replies:
		all = append(all, nft.HasBit(nft.Flow(expr.CtKeySTATE), uint32(o.states()))...)
	case o.Outside:
		all = append(all, nft.ToPort(o.Protocol, o.Port)...)
	case o.Port != 0:
		all = append(append(all, nft.ToPort(o.Protocol, o.Port)...), nft.Redirected()...)
	}
	return append(append(all, &expr.Counter{}), nft.Accept()...)
}
