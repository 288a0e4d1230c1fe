// Package edgevpn runs a member of an EdgeVPN network inside a Go program. It
// is the daemon of the edgevpn command, with the same defaults:
//
//	d, err := edgevpn.Start(ctx, edgevpn.Config{Token: network})
//
// That needs root, for the interface. With [Userspace] as its [Mode] a daemon
// needs no privileges, and the program alone is on the network. Either way,
// [Daemon.Dial] and [Daemon.Listen] give connections that run through the
// tunnel, and [Daemon.WhoIs] says which member is at the other end. The
// program in examples/wiki serves HTTP that way.
//
// Several daemons can share a process. The edgevpn command talks to any of them
// when it is given the same --state-dir.
package edgevpn
