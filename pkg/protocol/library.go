package protocol

import libp2p "github.com/libp2p/go-libp2p/core/protocol"

// The buckets, under the names of EdgeVPN 0.35's library.
const (
	UsersLedgerKey    = UsersBucket
	ServicesLedgerKey = ServicesBucket
	MachinesLedgerKey = MachinesBucket
	FilesLedgerKey    = FilesBucket
	HealthCheckKey    = HealthcheckBucket
	DNSKey            = DNSBucket
)

// Protocol names a stream that a program opens by itself, on its node's libp2p host.
type Protocol string

// ServiceProtocol carries one TCP connection, as raw bytes, to the only service that a peer offers.
const ServiceProtocol Protocol = "/edgevpn/service/0.1"

// ID returns the name as libp2p takes it.
func (p Protocol) ID() libp2p.ID { return libp2p.ID(p) }
