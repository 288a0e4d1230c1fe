package protocol

// The ledger's built-in buckets. Any other name is open to every member,
// unless it is registered with a policy of its own.
const (
	MachinesBucket    = "machines"    // overlay address -> Machine
	HealthcheckBucket = "healthcheck" // peer ID -> time of its last heartbeat
	NodesBucket       = "nodes"       // peer ID -> Node
	NamesBucket       = "names"       // lower-case DNS label -> Name
	ServicesBucket    = "services"    // name -> Service
	FilesBucket       = "files"       // name -> File
	UsersBucket       = "users"       // peer ID -> User
	EgressBucket      = "egress"      // peer ID -> "ok"
	RoutesBucket      = "routes"      // peer ID -> Routes
	DNSBucket         = "dns"         // name or wildcard -> record type -> data

	ZonesBucket       = "zones"       // domain -> Zone
	ZoneRecordsBucket = "zonerecords" // RecordSetKey -> RecordSet

	RosterBucket     = "roster"         // in a managed network: a statement's ID -> the statement
	TrustZoneBucket  = "trustzone"      // peer ID -> ""
	TrustKeysBucket  = "trustzoneAuth"  // label -> a public key that PeerGuard accepts
	TrustProofBucket = "trustzoneProof" // peer ID -> its key, and that key's signature on the ID
)
