package discovery

import (
	"errors"
	"net"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// mdnsHops is the hop limit that RFC 6762 asks for, in section 11.
const mdnsHops = 255

var (
	groupIPv4 = &net.UDPAddr{IP: net.IPv4(224, 0, 0, 251), Port: mdnsPort}
	groupIPv6 = &net.UDPAddr{IP: net.ParseIP("ff02::fb"), Port: mdnsPort}
)

// mdnsSocket is a socket of one family that sends on the interface that it is told.
type mdnsSocket struct {
	*net.UDPConn
	group *net.UDPAddr
}

// joinGroup opens port 5353, beside any other program that has it, and joins the group where it can.
func joinGroup(group *net.UDPAddr, interfaces []net.Interface) (*mdnsSocket, error) {
	network := "udp6"
	if group == groupIPv4 {
		network = "udp4"
	}
	conn, err := net.ListenUDP(network, group)
	if err != nil {
		return nil, err
	}
	join, setHops := ipv6.NewPacketConn(conn).JoinGroup, ipv6.NewPacketConn(conn).SetMulticastHopLimit
	if group == groupIPv4 {
		join, setHops = ipv4.NewPacketConn(conn).JoinGroup, ipv4.NewPacketConn(conn).SetMulticastTTL
	}
	_ = setHops(mdnsHops) // only old listeners insist
	joined := false
	for _, i := range interfaces {
		err = join(&i, group)
		joined = joined || err == nil
	}
	if !joined {
		return nil, errors.Join(errors.New("no interface takes multicast"), err, conn.Close())
	}
	return &mdnsSocket{conn, group}, nil
}

// send names the interface twice, since on Windows the library drops the control message. Calls must not overlap.
func (s *mdnsSocket) send(message []byte, by *net.Interface, to *net.UDPAddr) (err error) {
	if s.group == groupIPv4 {
		c := ipv4.NewPacketConn(s.UDPConn)
		_ = c.SetMulticastInterface(by)
		_, err = c.WriteTo(message, &ipv4.ControlMessage{IfIndex: by.Index}, to)
	} else {
		c := ipv6.NewPacketConn(s.UDPConn)
		_ = c.SetMulticastInterface(by)
		_, err = c.WriteTo(message, &ipv6.ControlMessage{IfIndex: by.Index}, to)
	}
	return err
}
