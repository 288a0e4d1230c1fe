// Package types holds the JSON forms of a node's HTTP API, for its server and its clients alike.
// It imports no libp2p, so a program that only calls a daemon stays small.
package types

import (
	"net/url"
	"strings"
)

// Problem is the body of every answer that is not a success.
type Problem struct {
	Message string `json:"message"`
}

// Accepted answers a write. The word is 0.35's; by the time it is sent, the
// write is on this node's disk.
type Accepted struct {
	State string
}

// Health is the answer of a probe that passes.
type Health struct {
	Status string `json:"status"` // "ok"
}

// EscapeSegment makes any text one segment of a path, "." and ".." included.
func EscapeSegment(s string) string { return strings.ReplaceAll(url.PathEscape(s), ".", "%2E") }

// MeshProtocol is what GET /api/mesh upgrades a connection to.
const MeshProtocol = "edgevpn-mesh/1"
