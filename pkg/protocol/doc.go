// Package protocol defines what members say to each other: stream protocol
// IDs, bucket names, the values stored in those buckets, and the frame and
// datagram formats. It imports no other package of this module.
package protocol
