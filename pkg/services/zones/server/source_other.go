//go:build !linux

package server

// source leaves the choice to the system.
func (*Server) source([]byte) []byte { return nil }
