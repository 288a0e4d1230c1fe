package transport

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/event"
)

// identifyBus is the host's event bus, through which it can wait for libp2p's identify.
//
// That answers every peer from one copy of the host's addresses. It makes the copy
// anew for each change of protocols, one after the other, and gives no word of it.
type identifyBus struct {
	event.Bus
	queue chan int // gets the length of identify's queue of events, when that subscribes
}

// Subscribe knows identify as the one that follows both the host's protocols and its addresses.
func (b identifyBus) Subscribe(types any, options ...event.SubscriptionOpt) (event.Subscription, error) {
	sub, err := b.Bus.Subscribe(types, options...)
	several, _ := types.([]any)
	if err == nil && slices.ContainsFunc(several, is[*event.EvtLocalProtocolsUpdated]) && slices.ContainsFunc(several, is[*event.EvtLocalAddressesUpdated]) {
		select {
		case b.queue <- cap(sub.Out()):
		default:
		}
	}
	return sub, err
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

// relist returns once identify has read the host's addresses again. An event waits for room in the queue, so when
// two more have gone in than that holds, identify has taken the second, and is thus done with the first.
// It can be called only once.
func (b identifyBus) relist() error {
	changes, err := b.Emitter(new(event.EvtLocalProtocolsUpdated))
	if err != nil {
		return err
	}
	for range <-b.queue + 2 {
		if err := changes.Emit(event.EvtLocalProtocolsUpdated{}); err != nil {
			return err
		}
	}
	return changes.Close()
}
