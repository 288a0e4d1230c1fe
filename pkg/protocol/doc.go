// Package protocol defines what members say to each other: stream protocol
// IDs, bucket names, the values stored in those buckets, and the frame and
// datagram formats. It imports no other package of this module.
package protocol

import "encoding/hex"

// NetworkID names a network. It is derived from the token one way, so it is
// safe to show and to store in the clear.
type NetworkID [16]byte

// String returns the ID in lower-case hex.
func (id NetworkID) String() string { return hex.EncodeToString(id[:]) }
