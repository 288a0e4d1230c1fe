package nft

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	// batchBuffer holds the largest ruleset, and the kernel's answer to each of its rules.
	batchBuffer = 32 << 20
	flagOwner   = 2 // NFT_TABLE_F_OWNER
)

// Chain is one chain of a table. Without a hook it is only jumped to.
type Chain struct {
	Name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority *nftables.ChainPriority
	rules    [][]expr.Any
}

// Add adds a rule.
func (c *Chain) Add(terms ...Term) { c.rules = append(c.rules, slices.Concat(terms...)) }

// Each adds a rule for each destination.
func (c *Chain) Each(destinations []netip.Prefix, verdict Term) {
	for _, p := range destinations {
		c.Add(To(p), verdict)
	}
}

// Ruleset is the content of a table.
type Ruleset struct {
	chains []*Chain // each after those that it jumps to
	sets   []nftables.Set
}

// Chain adds a chain that the kernel calls.
func (r *Ruleset) Chain(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) *Chain {
	c := &Chain{Name: name, kind: kind, hook: hook, priority: priority}
	r.chains = append(r.chains, c)
	return c
}

// Subchain adds a chain for later ones to jump to.
func (r *Ruleset) Subchain(name string) *Chain { return r.Chain(name, "", nil, nil) }

// Table is a table that nothing else writes to. It belongs to one goroutine at a time.
type Table struct {
	table   nftables.Table
	applied *Ruleset
	owner   *nftables.Conn // nil unless the table ends with the process
}

// NewTable names a table, which need not exist.
func NewTable(family nftables.TableFamily, name string) *Table {
	return &Table{table: nftables.Table{Family: family, Name: name}}
}

func widen(c *netlink.Conn) error {
	return errors.Join(c.SetReadBuffer(batchBuffer), c.SetWriteBuffer(batchBuffer))
}

// Connect returns a connection that has room for a large transaction.
func Connect() (*nftables.Conn, error) { return nftables.New(nftables.WithSockOptions(widen)) }

// Own makes the table anew, as one that no other process can change or flush,
// and that the kernel removes when this one ends. That takes Linux 5.12. The
// chains of such a table must be the same in every Ruleset, and it has no sets.
func (t *Table) Own() (err error) {
	if err := t.replace(nil); err != nil {
		return err
	}
	var socket *netlink.Conn
	owner, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
		socket = c
		return nil
	}))
	if err != nil {
		return err
	}
	if err := errors.Join(widen(socket), t.createOwned(socket)); err != nil {
		return errors.Join(err, owner.CloseLasting())
	}
	t.owner = owner
	return nil
}

// createOwned writes its own messages, since the library sends no table's flags.
func (t *Table) createOwned(socket *netlink.Conn) error {
	attributes, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(t.table.Name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, flagOwner)},
	})
	if err != nil {
		return err
	}
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	if _, err := socket.SendMessages([]netlink.Message{
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batch},
		{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: netlink.Request | netlink.Acknowledge | netlink.Create},
			Data:   append([]byte{byte(t.table.Family), unix.NFNETLINK_V0, 0, 0}, attributes...),
		},
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batch},
	}); err != nil {
		return err
	}
	_, err = socket.Receive()
	return err
}

// Owned reports whether Own has succeeded since the table was last removed.
func (t *Table) Owned() bool { return t.owner != nil }

// Apply gives the table this content in one transaction, unless it has that already. Nil removes the table.
func (t *Table) Apply(r *Ruleset) error {
	if r != nil && reflect.DeepEqual(r, t.applied) && (t.Owned() || t.intact()) {
		return nil
	}
	err := t.replace(r)
	if err == nil {
		t.applied = r
	}
	return err
}

func (t *Table) replace(r *Ruleset) (err error) {
	conn, table := t.owner, &t.table
	switch {
	case conn == nil:
		if conn, err = Connect(); err != nil {
			return err
		}
		// A transaction would wake whoever watches the firewall, and that may be our caller.
		if _, err := conn.ListTableOfFamily(table.Name, table.Family); r == nil && errors.Is(err, unix.ENOENT) {
			return nil
		}
		conn.DelTable(conn.AddTable(table)) // deleting an absent table would be an error
		if r == nil {
			return conn.Flush()
		}
		conn.AddTable(table)
	case r == nil:
		t.owner = nil
		conn.DelTable(table) // a child between fork and exec would keep the socket open
		return errors.Join(conn.Flush(), conn.CloseLasting())
	default:
		conn.FlushTable(table)
	}
	for _, set := range r.sets {
		set.Table = table
		if err := conn.AddSet(&set, nil); err != nil {
			return err
		}
	}
	for _, c := range r.chains {
		added := conn.AddChain(&nftables.Chain{Table: table, Name: c.Name, Type: c.kind, Hooknum: c.hook, Priority: c.priority})
		for _, rule := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: rule})
		}
	}
	return conn.Flush()
}

// Rules counts those that the kernel has in a chain. Without the table there are none.
func (t *Table) Rules(chain string) int {
	rules, _ := new(nftables.Conn).GetRules(&t.table, &nftables.Chain{Name: chain})
	return len(rules)
}

// intact reports whether the table still has all its rules. Reloading the host's firewall often empties every table.
func (t *Table) intact() bool {
	return !slices.ContainsFunc(t.applied.chains, func(c *Chain) bool { return t.Rules(c.Name) != len(c.rules) })
}
