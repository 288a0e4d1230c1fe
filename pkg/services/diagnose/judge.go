package diagnose

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/vpn"
)

// attempt is all that is known of one try of a port.
type attempt struct {
	query protocol.PortQuery
	// owner holds the address, unless that is behind a router. hop is the member at the tunnel's far end.
	owner, hop    peer.ID
	name, hopName string
	tunnel        string // this host's interface; "" in userspace
	pong          *types.Pong

	err       error // of the socket
	seen      vpn.Sighting
	ended     time.Time
	ownChains []types.FirewallChain

	access   protocol.PortAccess  // "" if the hop has not said
	report   *protocol.PortReport // likewise nil
	outdated bool                 // its release cannot be asked
}

func (a *attempt) port() string { return portTarget(a.query.UDP, a.query.Server.Port()).String() }

// judge follows the attempt out and the reply back, and names the first place where either was stopped.
func (a *attempt) judge() *types.Diagnosis {
	if d := a.refusedAccess(); d != nil {
		return d
	}
	switch {
	case a.seen.Attempted.IsZero():
		return a.neverSent()
	case a.seen.Reply == protocol.ReplyAccepted:
		return a.accepted()
	case a.seen.Reply == protocol.ReplyReset, a.seen.Reply == protocol.ReplyClosed && a.query.UDP:
		return a.refused()
	case a.seen.Reply != "":
		return a.rejected()
	}
	return a.unanswered()
}

func (a *attempt) refusedAccess() *types.Diagnosis {
	switch a.access {
	case protocol.PortStranger:
		return finding(types.VerdictNoRoute, "if this node has only just joined, try again; else see the warnings of `edgevpn status` on both hosts",
			"%s does not know %s as this node's address, and drops what comes from it", a.hopName, a.query.Client)
	case protocol.PortDenied:
		return finding(types.VerdictDenied, "a new policy takes some seconds to spread; if this lasts, see the warnings of `edgevpn status` on both hosts",
			"this node's copy of the policy allows port %s of %s, but the copy on %s does not", a.port(), a.name, a.hopName)
	case protocol.PortRestricted:
		return finding(types.VerdictDenied, fmt.Sprintf("add %s to --allow-inbound on %s", a.port(), a.hopName),
			"%s is up, but its own --allow-inbound does not let this node reach port %s of %s", a.hopName, a.port(), a.query.Server.Addr())
	case protocol.PortNotServed:
		return finding(types.VerdictNoRoute, fmt.Sprintf("see the warnings of `edgevpn status` on %s; an exit serves a private network only with --advertise-routes", a.hopName),
			"packets for %s go to %s, which does not take them", a.query.Server.Addr(), a.hopName)
	case protocol.PortDeviceAway:
		return finding(types.VerdictOffline, fmt.Sprintf("turn WireGuard on there; `edgevpn device list` on %s says when it last called", a.hopName),
			"the device %s is offline: it has no session with its gateway %s", a.name, a.hopName)
	default:
		return nil
	}
}

// stopped reports whether the socket failed as it does when a packet is dropped or refused, and not for want of something.
func (a *attempt) stopped() bool {
	timeout, _ := errors.AsType[net.Error](a.err)
	return errors.Is(a.err, context.DeadlineExceeded) || errors.Is(a.err, net.ErrClosed) || timeout != nil && timeout.Timeout() ||
		slices.Contains([]syscall.Errno{syscall.ECONNREFUSED, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EPERM, syscall.EACCES}, platform.Errno(a.err))
}

func (a *attempt) neverSent() *types.Diagnosis {
	switch {
	case a.tunnel == "" || a.err != nil && !a.stopped():
		return finding(types.VerdictNoAnswer, "try again", "this node could not make the attempt: %v", a.err)
	case a.err == nil:
		return finding(types.VerdictLocalFirewall, "look for a NAT rule or a transparent proxy on this host",
			"this host's firewall redirects port %s of %s: something answered, but nothing entered the tunnel", a.port(), a.name)
	}
	d := finding(types.VerdictLocalFirewall, fmt.Sprintf("let it out by %s on this host", a.tunnel),
		"this host's firewall stops what is for port %s of %s: nothing entered the tunnel", a.port(), a.name)
	return suggest(d, a.ownChains, opening{iface: a.tunnel, udp: a.query.UDP, port: a.query.Server.Port()})
}

func (a *attempt) accepted() *types.Diagnosis {
	switch {
	case a.report != nil && a.report.Userspace && a.report.Listening == protocol.ListensNowhere:
		return finding(types.VerdictNotListening, "start the server there, on 127.0.0.1 and the port that --userspace-forward leads to",
			"%s forwards port %s, but nothing listens behind it", a.name, a.port())
	case isReset(a.err):
		return finding(types.VerdictRefused, "check the server there; a member in userspace does this when nothing listens behind a forwarded port",
			"%s accepts a connection to port %s, and resets it at once", a.name, a.port())
	case a.err == nil:
		return finding(types.VerdictOpen, "", "%s answers on port %s, at %s", a.name, a.port(), a.query.Server.Addr())
	case a.tunnel != "" && a.ended.Sub(a.seen.Replied) >= replyTime:
		return finding(types.VerdictLocalFirewall, fmt.Sprintf("let in the replies on %s, as `ct state established,related accept` does in nftables", a.tunnel),
			"%s answers on port %s, but this host's firewall drops the reply", a.name, a.port())
	}
	return finding(types.VerdictNoAnswer, "try again", "%s answered on port %s, but no connection came of it: %v", a.name, a.port(), a.err)
}

// refused is for the reply that a host gives for a closed port, and that a firewall can give too.
func (a *attempt) refused() *types.Diagnosis {
	var report protocol.PortReport
	if a.report != nil {
		report = *a.report
	}
	listen := fmt.Sprintf("have the server listen on %s, or on all addresses", a.query.Server.Addr())
	switch report.Listening {
	case protocol.ListensHere, protocol.ListensBacklogged:
		return a.farFirewall(types.VerdictRejected, "a program listens on port %s of %s, but the firewall there rejects it")
	case protocol.ListensLoopback:
		return finding(types.VerdictLoopback, listen, "the program on port %s of %s listens on loopback only", a.port(), a.name)
	case protocol.ListensOtherFamily:
		return finding(types.VerdictNotListening, listen, "the program on port %s of %s does not listen for the IP version of %s", a.port(), a.name, a.query.Server.Addr())
	case protocol.ListensElsewhere:
		return finding(types.VerdictNotListening, listen, "the program on port %s of %s listens only on another address or interface", a.port(), a.name)
	case protocol.ListensNowhere:
		if report.Userspace {
			return finding(types.VerdictNotListening, fmt.Sprintf("give it --userspace-forward %s", a.port()), "%s runs in userspace, and does not forward port %s", a.name, a.port())
		}
		return finding(types.VerdictNotListening, "start the server there, or check the port's number", "nothing listens on port %s of %s", a.port(), a.name)
	}
	return a.unasked(finding(types.VerdictRefused, fmt.Sprintf("check that a server listens on %s, and then the firewall", a.query.Server),
		"%s refuses port %s: either nothing listens at that address, or a firewall rejects it", a.name, a.port()))
}

// rejected is for an ICMP error, which no host sends for a closed TCP port.
func (a *attempt) rejected() *types.Diagnosis {
	switch {
	case a.owner == a.hop:
		return a.farFirewall(types.VerdictRejected, "port %s is rejected by the firewall of %s")
	case a.seen.Reply == protocol.ReplyUnreachable && a.seen.By != a.query.Server.Addr():
		return finding(types.VerdictNoPath, fmt.Sprintf("check that it is on, and that %s itself reaches it", a.hopName),
			"the attempt got through %s, but %s reports that %s cannot be reached", a.hopName, a.seen.By, a.name)
	}
	return finding(types.VerdictRejected, fmt.Sprintf("open the port in the firewall at %s", a.seen.By),
		"a firewall rejects port %s of %s: the reply %q came from %s", a.port(), a.name, a.seen.Reply, a.seen.By)
}

// farFirewall takes a format for the port and the name.
func (a *attempt) farFirewall(verdict types.Verdict, format string) *types.Diagnosis {
	d := finding(verdict, fmt.Sprintf("open port %s for the tunnel's interface on %s", a.port(), a.name), format, a.port(), a.name)
	if a.report == nil {
		return d
	}
	return suggest(d, a.report.Chains, opening{iface: a.report.Interface, udp: a.query.UDP, port: a.query.Server.Port(), from: a.query.Client.String()})
}

func (a *attempt) unanswered() *types.Diagnosis {
	switch r := a.report; {
	case r == nil:
		return a.unasked(finding(types.VerdictNoAnswer, fmt.Sprintf("check the firewall and --allow-inbound on %s%s", a.hopName, a.beyond()),
			"the policy allows port %s of %s, and the attempt entered the tunnel, but nothing came back", a.port(), a.name))
	case r.NoWayBack:
		return finding(types.VerdictNoRoute, fmt.Sprintf("run `edgevpn netcheck` on %s, which names the network that overlaps", a.name),
			"%s cannot reply: its routes for %s lead past the tunnel", a.name, a.query.Client)
	case !r.Delivered || r.Reply != "":
		return finding(types.VerdictNoPath, "try again, and run `edgevpn netcheck` on both hosts", "the attempt or its reply was lost in the tunnel to %s", a.hopName)
	case a.query.UDP:
		return finding(types.VerdictNoAnswer, "try the service's own client",
			"the rules allow port %s of %s, and a datagram got to %s; silence may mean a firewall, but most UDP servers ignore an empty datagram", a.port(), a.name, a.hopName)
	case a.owner != a.hop:
		return finding(types.VerdictNoAnswer, fmt.Sprintf("check the firewall on %s%s", a.hopName, a.beyond()),
			"%s took the attempt on port %s of %s, but nothing came back: either that host is off, or a firewall drops it", a.hopName, a.port(), a.name)
	case r.Listening == protocol.ListensBacklogged || r.Userspace:
		return finding(types.VerdictNoAnswer, "restart the server, or see what keeps it busy", "the program on port %s of %s takes no more connections", a.port(), a.name)
	}
	return a.farFirewall(types.VerdictDropped, "port %s is dropped by the firewall of %s: the attempt arrived, and the host sent nothing back")
}

func (a *attempt) beyond() string {
	if a.owner == a.hop {
		return ""
	}
	return fmt.Sprintf(", that %s is on, and its own firewall", a.name)
}

// unasked says why the far end has not told more, if it could have.
func (a *attempt) unasked(d *types.Diagnosis) *types.Diagnosis {
	if a.outdated {
		d.Notes = append(d.Notes, a.hopName+" runs an earlier release, which cannot say what it saw: upgrade it for a closer answer")
	} else if a.report == nil {
		d.Notes = append(d.Notes, a.hopName+" did not say what it saw: try again for a closer answer")
	}
	return d
}
