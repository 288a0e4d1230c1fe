// Package services offers named entries to the other members and connects to theirs.
//
// A Mesh is all that port forwarding, files and egress need of the network. Local implements it on a node in this
// process, and Remote on the node of a running daemon. Either way the process that holds the Mesh opens the files,
// listeners and targets itself, with its own rights.
package services

import (
	"cmp"
	"context"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
)

// Mesh is a member's view of the entries that can be dialled. Failures that the network explains are *Refusal.
type Mesh interface {
	// Serve claims the offer's entry and handles its connections until ctx ends, when it gives the entry up, aborts
	// them, waits for their handlers and returns nil. While a live member holds the name, Serve waits its turn.
	Serve(ctx context.Context, o Offer) error
	// Lookup returns the entry that a live member holds under the name.
	Lookup(ctx context.Context, kind Kind, name string) (Entry, error)
	// List returns the entries of live members, by name.
	List(ctx context.Context, kind Kind) ([]Entry, error)
	// FindMember returns the member that a name, an address or an ID stands for, as node.Node.FindMember does.
	FindMember(ctx context.Context, word string) (peer.ID, error)
	// Dial connects to the live owner of an entry. Only exits take a target. ctx covers the dial alone.
	Dial(ctx context.Context, kind Kind, name, target string) (*Conn, error)
}

// Offer is an entry and the code that answers for it.
type Offer struct {
	Entry Entry
	// Handle runs on a goroutine of its own for each connection, which is closed when it returns.
	Handle func(ctx context.Context, c *Conn)
	// Updates, if not nil, delivers new values for the same kind and name.
	Updates <-chan Entry
	// Notify, if not nil, is told the offer's status at first and whenever it changes.
	Notify func(OfferStatus)
}

// OfferStatus says whether an offer is being served.
type OfferStatus struct {
	State      OfferState
	Holder     peer.ID `json:",omitempty"` // the other member, when State is Waiting or Contested
	HolderName string  `json:",omitempty"`
}

// OfferState is the outcome, so far, of an offer's claim on its name.
type OfferState string

// The states of an offer.
const (
	Serving   OfferState = "serving"   // the name is ours
	Waiting   OfferState = "waiting"   // a live member holds the name
	Contested OfferState = "contested" // the name was also established on the far side of a partition
	Detached  OfferState = "detached"  // the daemon is gone; the offer resumes when it is back
)

// LogOfferStatus returns a Notify function that writes each change to log.
func LogOfferStatus(log *zap.Logger) func(OfferStatus) {
	return func(s OfferStatus) {
		holder := []zap.Field{zap.String("holder", cmp.Or(s.HolderName, s.Holder.String())), zap.Stringer("holder_id", s.Holder)}
		switch s.State {
		case Serving:
			log.Info("offered to the network")
		case Waiting:
			log.Warn("a live member holds this name: choose another, or leave this running to take over when it stops", holder...)
		case Contested:
			log.Warn("another member also holds this name: stop one of the two", holder...)
		case Detached:
			log.Warn("lost the daemon: the offer resumes when it is back")
		}
	}
}
