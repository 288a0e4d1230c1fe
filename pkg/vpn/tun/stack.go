package tun

import "io"

// Stack is a network stack of the process's own. It trades super-packets as the kernel does.
type Stack interface {
	Queue
	Addresser
	io.Closer
	// NewWriter returns a Writer for one goroutine.
	NewWriter() Writer
}

// FromStack makes a Device of a Stack.
func FromStack(s Stack) *Device {
	return &Device{addresses: s, Queues: []Queue{s}, NewWriter: s.NewWriter, closers: []io.Closer{s}}
}
