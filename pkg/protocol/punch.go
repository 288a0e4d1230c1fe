package protocol

// PunchHops is the schedule of the tunnel's hole punch
// (Signal). A Linux NAT that sees the peer's datagram before ours tracks
// it, and then gives ours another port. So before either end sends in earnest,
// both send datagrams with these hop limits, in step: each passes its own NATs
// with one that dies before the other's.
//
// Signal.Step counts two turns for each entry, so its length is part of the wire.
var PunchHops = [...]uint8{2, 3, 5, 8}
