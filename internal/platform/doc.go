// Package platform is the one place that talks to the operating system.
//
//	Link            the tunnel's interface: its settings, addresses and guard
//	Routing         routes and rules, with the forwarding, NAT and openings in the host's firewall that they need
//	Firewall        what must not leave beside a tunnel, with or without a daemon
//	DNS             the network's names, in the host's resolver or its hosts file
//	Monitor         notices that the host's network has changed
//	Sockets         socket options, and who owns a connection
//	ServiceManager  the daemon as a service
//
// Those that change the host are told how it is to be, and change what differs.
// So one call sets up, repairs what others have undone, and removes what a crash
// has left. ReadInterfaces and Interfaces.Routes are how the host's networks are read.
//
// The files without a suffix declare all that, and hold what every system shares.
// Linux is in the _linux files and the sub-packages. macOS and Windows share one Link, Routing, DNS and
// ServiceManager, which have no suffix either, so that tests on Linux cover them. other.go joins those to the
// system calls in the _darwin and _windows files.
package platform
