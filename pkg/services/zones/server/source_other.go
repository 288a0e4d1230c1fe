//go:build !linux

package server

// source has an answer leave by the way that its query came.
func (*Server) source(control []byte) []byte { return control }
