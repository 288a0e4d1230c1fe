package packet

// MaxChain is how many Runs a Chain joins.
const MaxChain = 4

// Chain joins finished Runs of one IPv4 TCP connection into a packet of over 64 KB, which Linux
// calls BIG TCP. The host's TCP then makes one ACK and wakes its reader once for them all.
// It copies nothing, so their memory must stay as it is until Reset.
type Chain struct {
	heads   [MaxChain]Packet
	ends    [MaxChain]int // of each run in pieces
	count   int
	pieces  [][]byte
	payload int
}

// Chainable reports whether a finished Run's head can be in a Chain.
func (p *Packet) Chainable() bool {
	return p.SegmentSize > 0 && p.Protocol == TCP && p.Is4() && p.Data[p.Transport+tcpFlagsAt]&^tcpPSH == tcpACK
}

// Len returns how many runs there are.
func (c *Chain) Len() int { return c.count }

// Precedes reports whether there are runs of p's connection, which p must not overtake.
func (c *Chain) Precedes(p *Packet) bool {
	first := &c.heads[0]
	return c.count > 0 && p.Protocol == TCP && p.Is4() && [8]byte(p.Data[12:]) == [8]byte(first.Data[12:]) &&
		[4]byte(p.Data[p.Transport:]) == [4]byte(first.Data[first.Transport:])
}

// Add takes what Finish has returned, with a Chainable head, if it comes next. It reports whether it does.
func (c *Chain) Add(head *Packet, pieces [][]byte) bool {
	if first := &c.heads[0]; c.count == MaxChain || c.count > 0 &&
		(head.SegmentSize != first.SegmentSize || head.Transport != first.Transport || head.Payload != first.Payload || !sameFlow(first, head) ||
			!continues(first.Data[first.Transport:first.Payload], head.Data[head.Transport:head.Payload], c.payload)) {
		return false
	}
	c.pieces = append(c.pieces, pieces...)
	c.heads[c.count], c.ends[c.count] = *head, len(c.pieces)
	c.count++
	c.payload -= head.Payload
	for _, piece := range pieces {
		c.payload += len(piece)
	}
	return true
}

// Whole is Run.Finish for all the runs as one packet.
func (c *Chain) Whole() (head *Packet, pieces [][]byte) {
	head = &c.heads[0]
	for i := 1; i < c.count; i++ {
		c.pieces[c.ends[i-1]] = c.heads[i].Data[head.Payload:]
	}
	length := head.Payload + c.payload
	if length > maxRunLength {
		head.setLength(0) // the kernel then goes by what it was given
	} else {
		head.setLength(length)
	}
	head.seed(length)
	return head, c.pieces
}

// Part returns the i-th run as it was added, even after Whole.
func (c *Chain) Part(i int) (head *Packet, pieces [][]byte) {
	head, pieces = &c.heads[i], c.pieces[:c.ends[i]]
	if i > 0 {
		pieces = pieces[c.ends[i-1]:]
	}
	pieces[0] = head.Data
	length := 0
	for _, piece := range pieces {
		length += len(piece)
	}
	head.setLength(length)
	head.seed(length)
	return head, pieces
}

// Reset empties the chain.
func (c *Chain) Reset() { c.count, c.pieces, c.payload = 0, c.pieces[:0], 0 }
