// Package blockchain is the ledger: a signed map from bucket and key to a JSON
// value, of which every member of a network holds a copy. It says who owns each
// address, name, service, file and exit, and applications can keep their own
// buckets in it.
//
// A Ledger does no network I/O; a node connects it to its neighbours. It adds a
// lock, a clock and a log to packages that have none of these:
//
//	entry    what is signed, and the order among entries
//	policy   a row of rules for each bucket
//	merge    the verdict on one incoming entry
//	merkle   the hash tree
//	vclock   sets of sequence numbers
//	replica  the state machine: claims, liveness, reaping, limits, replication
//	store    the file
//
// docs/internals/ledger.md and docs/internals/replication.md describe the rules and the protocol.
package blockchain
