package services

import (
	"context"
	"net"
	"sync"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// ControlProtocol names what a Remote and ServeControl speak, and its version.
//
// Their connection is a yamux session. The Remote opens a stream for each call, and reads a verdict and an answer.
// After a dial the stream is the connection. After an offer it carries new values up and the status down, and the
// daemon opens a stream, starting with its Ends, for each caller; so a session holds one offer at most.
const ControlProtocol = types.MeshProtocol

// maxAnswer bounds an answer, which may list a whole bucket.
const maxAnswer = 16 << 20

type operation string

const (
	opLookup operation = "lookup"
	opList   operation = "list"
	opFind   operation = "find"
	opDial   operation = "dial"
	opOffer  operation = "offer"
)

type call struct {
	Op     operation
	Entry  Entry
	Target string `json:",omitempty"`
}

type answer struct {
	Verdict protocol.Verdict
	Entries []Entry `json:",omitempty"`
	Ends    Ends
	Status  OfferStatus `json:"Standing"`
}

// ServeControl lends m to the Remote at the other end of conn, until either closes. It trusts that process to speak
// for the node, so conn must come from the control socket.
func (m *Local) ServeControl(conn net.Conn) {
	started := m.spawn(func() {
		defer conn.Close()
		session := newSession(conn, false, 4*MaxConnections, &m.budget)
		acceptAll(m.ctx, session, func(ctx context.Context, c *Conn) { m.answerCall(ctx, session, c) })
	})
	if !started {
		_ = conn.Close()
	}
}

func (m *Local) answerCall(ctx context.Context, session *session, c *Conn) {
	request, err := ReadRequest[call](c)
	if err != nil {
		return
	}
	var a answer
	switch e := request.Entry; request.Op {
	case opLookup:
		e, err = m.Lookup(ctx, e.Kind, e.Name)
		a.Entries = []Entry{e}
	case opList:
		a.Entries, err = m.List(ctx, e.Kind)
	case opFind:
		e.Owner, err = m.FindMember(ctx, request.Target)
		a.Entries = []Entry{e}
	case opDial:
		var far *Conn
		if far, err = m.Dial(ctx, e.Kind, e.Name, request.Target); err == nil {
			_ = protocol.WriteFrame(c, answer{Ends: far.Ends}) // if c is broken, Splice finds out
			Splice(ctx, c, far)
			return
		}
	case opOffer:
		if err = m.serveFor(ctx, session, c, e); err == nil {
			return
		}
	default:
		err = Refuse(protocol.RefusedInvalid, "the daemon does not know the call %+.40q: restart it", request.Op)
	}
	if ctx.Err() != nil {
		c.Abort() // the daemon is stopping, which is not the network's answer
		return
	}
	a.Verdict = verdictOf(err)
	_ = protocol.WriteFrame(c, a)
}

// serveFor offers e for the process at the other end of control, for as long as that stream lasts.
func (m *Local) serveFor(ctx context.Context, session *session, control *Conn, e Entry) error {
	ctx, cancel := context.WithCancel(ctx)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer cancel()
	defer func() { _ = control.stream.CloseRead() }() // ends the reader, and leaves the way open for a refusal

	updates := make(chan Entry)
	reader.Go(func() {
		defer cancel()
		for {
			e, err := protocol.ReadFrame[Entry](control, protocol.MaxStreamFrame)
			if err != nil {
				return
			}
			select {
			case updates <- e:
			case <-ctx.Done():
			}
		}
	})
	return m.Serve(ctx, Offer{
		Entry:   e,
		Updates: updates,
		Notify:  func(s OfferStatus) { _ = protocol.WriteFrame(control, answer{Status: s}) }, // the reader sees a failure too
		Handle: func(ctx context.Context, caller *Conn) {
			c, err := session.open(ctx)
			if err != nil {
				caller.Abort()
				return
			}
			_ = protocol.WriteFrame(c, caller.Ends)
			Splice(ctx, caller, c)
		},
	})
}
