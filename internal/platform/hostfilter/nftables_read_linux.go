package hostfilter

import (
	"encoding/binary"
	"errors"
	"net"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// ruleReader reads the chains of one table. The library leaves out the expressions
// that it does not know, after which a narrow rule would pass for a general one.
type ruleReader struct {
	table  *nftables.Table
	tunnel string
	read   map[string][]rule
	err    error
	// outbound has the rules read for what leaves by the tunnel.
	outbound bool
}

func newRuleReader(table *nftables.Table, tunnel string) *ruleReader {
	return &ruleReader{table: table, tunnel: tunnel, read: map[string][]rule{}}
}

func (rr *ruleReader) rules(chain string) []rule {
	rules, done := rr.read[chain]
	if done {
		return rules
	}
	messages, err := rr.dump(chain)
	rr.err = errors.Join(rr.err, err)
	for _, m := range messages {
		if len(m.Data) > 4 {
			rules = append(rules, rr.parse(attributesOf(m.Data[4:])))
		}
	}
	rr.read[chain] = rules
	return rules
}

func (rr *ruleReader) dump(chain string) ([]netlink.Message, error) {
	which, err := netlink.MarshalAttributes([]netlink.Attribute{
		{Type: unix.NFTA_RULE_TABLE, Data: []byte(rr.table.Name + "\x00")}, {Type: unix.NFTA_RULE_CHAIN, Data: []byte(chain + "\x00")},
	})
	if err != nil {
		return nil, err
	}
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETRULE, Flags: netlink.Request | netlink.Dump},
		Data:   append([]byte{byte(rr.table.Family), unix.NFNETLINK_V0, 0, 0}, which...),
	})
}

// attributes are those of one level of a message, by their types.
type attributes map[uint16][]byte

func attributesOf(data []byte) attributes {
	list, _ := netlink.UnmarshalAttributes(data) // the kernel wrote them
	all := attributes{}
	for _, a := range list {
		all[a.Type&^(netlink.Nested|netlink.NetByteOrder)] = a.Data
	}
	return all
}

func (a attributes) number(kind uint16) (n uint64) {
	for _, b := range a[kind] {
		n = n<<8 | uint64(b)
	}
	return n
}

func (a attributes) value(kind uint16) []byte { return attributesOf(a[kind])[unix.NFTA_DATA_VALUE] }

// operand is what a rule has last loaded, to compare it next.
type operand struct {
	source string // the name of the expression
	key    uint64
	mask   []byte
}

func (o operand) isMeta(key expr.MetaKey) bool { return o.source == "meta" && o.key == uint64(key) }
func (o operand) isState() bool                { return o.source == "ct" && o.key == uint64(expr.CtKeySTATE) }

func (rr *ruleReader) parse(message attributes) rule {
	r := rule{handle: message.number(unix.NFTA_RULE_HANDLE)}
	r.comment = text(userdata.Get(message[unix.NFTA_RULE_USERDATA], userdata.TypeComment))
	var loaded operand
	list, _ := netlink.UnmarshalAttributes(message[unix.NFTA_RULE_EXPRESSIONS]) // the kernel wrote them
	for _, element := range list {
		e := attributesOf(element.Data)
		switch name, data := text(e[unix.NFTA_EXPR_NAME]), attributesOf(e[unix.NFTA_EXPR_DATA]); name {
		case "counter":
		case "meta", "ct": // both number their key alike
			loaded = operand{source: name, key: data.number(unix.NFTA_META_KEY)}
		case "payload":
			loaded = operand{source: name}
		case "bitwise":
			loaded.mask = data.value(unix.NFTA_BITWISE_MASK)
		case "cmp":
			rr.compare(&r, loaded, expr.CmpOp(data.number(unix.NFTA_CMP_OP)), data.value(unix.NFTA_CMP_DATA))
		case "lookup":
			r.lookUp(loaded, data)
		case "immediate":
			r.decide(attributesOf(attributesOf(data[unix.NFTA_IMMEDIATE_DATA])[unix.NFTA_DATA_VERDICT]))
		case "limit":
			r.narrow(byKind)
		case "log":
			r.verdict = logs
		case "reject":
			r.verdict = refuses
		case "queue":
			r.verdict = unknown
		case "match":
			r.matchExtension(text(data[unix.NFTA_MATCH_NAME]), data[unix.NFTA_MATCH_INFO])
		case "target":
			r.verdict = extensionVerdict(text(data[unix.NFTA_TARGET_NAME]))
		default:
			loaded = operand{source: name}
			r.narrow(some)
		}
	}
	return r
}

func (rr *ruleReader) compare(r *rule, loaded operand, op expr.CmpOp, value []byte) {
	byName, byIndex := expr.MetaKeyIIFNAME, expr.MetaKeyIIF
	if rr.outbound {
		byName, byIndex = expr.MetaKeyOIFNAME, expr.MetaKeyOIF
	}
	switch negated := op == expr.CmpOpNeq; {
	case op != expr.CmpOpEq && !negated:
		r.narrow(some)
	case loaded.isMeta(byName):
		r.matchInput(fitsName(value, rr.tunnel), negated)
	case loaded.isMeta(byIndex) && len(value) == 4:
		i, err := net.InterfaceByName(rr.tunnel)
		r.matchInput(err == nil && uint32(i.Index) == binary.NativeEndian.Uint32(value), negated)
	case loaded.isMeta(expr.MetaKeyL4PROTO), loaded.isMeta(expr.MetaKeyPKTTYPE):
		r.narrow(byKind)
	case loaded.isState() && len(loaded.mask) == 4: // the masked bits are compared with none
		r.matchState(binary.NativeEndian.Uint32(loaded.mask), !negated)
	case loaded.isState() && len(value) == 4:
		r.matchState(binary.NativeEndian.Uint32(value), negated)
	default:
		r.narrow(some)
	}
}

// lookUp adds a test against a set, whose elements are not read.
func (r *rule) lookUp(loaded operand, data attributes) {
	if r.narrow(some); loaded.isState() { // such a set is for the connections that are under way
		r.narrow(nothing)
	}
	if _, isMap := data[unix.NFTA_LOOKUP_DREG]; isMap {
		r.verdict = unknown
	}
}

func (r *rule) decide(data attributes) {
	if len(data) == 0 { // a value for a register
		return
	}
	r.target = text(data[unix.NFTA_VERDICT_CHAIN])
	switch expr.VerdictKind(int32(data.number(unix.NFTA_VERDICT_CODE))) {
	case expr.VerdictAccept:
		r.verdict = accepts
	case expr.VerdictDrop:
		r.verdict = refuses
	case expr.VerdictJump:
		r.verdict = jumps
	case expr.VerdictGoto, expr.VerdictReturn:
		r.verdict = leaves
	default:
	}
}
