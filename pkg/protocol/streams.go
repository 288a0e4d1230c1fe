package protocol

// StreamsID is the protocol that carries services, files and exits.
//
// One libp2p stream from a caller to an owner holds a yamux session, and each connection is a stream of that
// session. Every such stream starts with the same frames:
//
//	caller                          owner
//	Open               ------->
//	                   <-------     Verdict   is the entry offered here?
//
// What follows depends on the bucket:
//
//	services, egress   <-------     Verdict   did the target answer?
//	                   <------>     bytes; for a UDP service, datagrams behind a 2-byte big-endian length
//
//	files  FileRequest ------->
//	                   <-------     Verdict   is this still the file's content?
//	                   <-------     the bytes from Offset on, or a Lane if the request asked for one
const StreamsID = "/edgevpn/streams/1"

// LaneTarget and then the Ticket of a connection's second Verdict make the Target with which the caller opens one
// more stream to the same entry, to move that connection to a Lane. After the first Verdict:
//
//	caller                          owner
//	                   <-------     Lane      or the end of the stream, if there can be none
//	connects, and shows the Lane's Ticket
//	                   <-------     Verdict   did it arrive?
//
// If it did, each side ends its direction of the connection's stream, and goes on in the lane. When it has finished
// there, it sends on this stream how many bytes it wrote to the lane, in 8 bytes, big-endian. The owner closes this
// stream when both directions have ended. If it breaks, or the caller ends it sooner, the connection breaks.
const LaneTarget = "lane/"

// MaxStreamFrame bounds each frame of StreamsID, in bytes.
const MaxStreamFrame = 4096

// Open names the entry that a stream is for.
type Open struct {
	Bucket string
	Name   string
	Target string `json:",omitempty"` // the host:port that an exit is to dial
}

// Verdict accepts a request when it is empty, and otherwise refuses it.
type Verdict struct {
	Code   RefusalCode `json:",omitempty"`
	Reason string      `json:",omitempty"` // for people
	Ticket string      `json:",omitempty"` // names a connection that can move to a lane
}

// Refusal is a failure with a reason that can travel to the other end of a stream.
type Refusal struct {
	Code   RefusalCode
	Reason string // one line of plain text
}

func (r *Refusal) Error() string { return r.Reason }

// RefusalCode tells a program why a request failed.
type RefusalCode string

// The reasons for a refusal.
const (
	RefusedInvalid     RefusalCode = "invalid"       // the request makes no sense
	RefusedMissing     RefusalCode = "missing"       // no live member offers the entry
	RefusedAlone       RefusalCode = "alone"         // the node has not met any member yet
	RefusedUnreachable RefusalCode = "unreachable"   // its owner does not answer
	RefusedBusy        RefusalCode = "busy"          // a limit is reached
	RefusedForbidden   RefusalCode = "forbidden"     // an exit's guard does not allow the target
	RefusedClosedPort  RefusalCode = "closed-port"   // the target refused the connection
	RefusedNoRoute     RefusalCode = "no-route"      // the owner has no way to the target's network, or no DNS
	RefusedNoAnswer    RefusalCode = "no-answer"     // the target, or the way to it, is silent
	RefusedTarget      RefusalCode = "target-failed" // the target failed in another way
	RefusedChanged     RefusalCode = "changed"       // the file is no longer what the caller asked for
)

// FileRequest asks for a file's bytes from Offset on, provided that the whole has the given digest.
type FileRequest struct {
	SHA256 string
	Offset int64
	Lane   bool `json:",omitempty"` // send them over TCP through the tunnel
}

// Lane says where a connection through the tunnel is awaited: on this TCP port of the owner's derived address, from
// the caller's derived address, starting with Ticket. Port is zero if the owner of a file cannot listen there, and
// the bytes then follow on the stream.
type Lane struct {
	Port   uint16
	Ticket string
}
