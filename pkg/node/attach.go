package node

import (
	"errors"
	"io"
	"slices"

	"github.com/mudler/edgevpn/pkg/node/link"
)

// Attach returns a running node's one part of type T, which start makes at the
// first call, without calling Attach itself. The node closes its parts before itself.
func Attach[T io.Closer](n *Node, start func(*Node) (T, error)) (part T, err error) {
	n.life.Lock()
	defer n.life.Unlock()
	if n.closed {
		return part, link.ErrClosed
	}
	for _, attached := range n.attached {
		if found, is := attached.(T); is {
			return found, nil
		}
	}
	if part, err = start(n); err == nil {
		n.attached = append(n.attached, part)
	}
	return part, err
}

func (n *Node) closeAttached() (err error) {
	for _, part := range slices.Backward(n.attached) {
		err = errors.Join(err, part.Close())
	}
	return err
}
