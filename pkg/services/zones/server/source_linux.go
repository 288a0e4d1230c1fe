package server

import "golang.org/x/sys/unix"

// source turns the packet information of a query into that of its answer.
func (s *Server) source(control []byte) []byte {
	if ifindex := unix.CmsgLen(0); s.address.Addr().Is4() && len(control) >= ifindex+4 {
		clear(control[ifindex : ifindex+4]) // the routes choose the way out
	}
	return control
}
