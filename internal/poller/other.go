//go:build !linux

package poller

// Poller has no use beyond Linux.
type Poller struct{}

// New returns a Poller.
func New() (*Poller, error) { return &Poller{}, nil }

// Close does nothing.
func (*Poller) Close() error { return nil }
