package forward

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// ParseAddress checks a HOST:PORT that the user typed. A port alone is one on loopback.
func ParseAddress(given string) (string, error) {
	address := strings.TrimSpace(given)
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	host, port, err := net.SplitHostPort(address)
	number, badPort := strconv.ParseUint(port, 10, 16)
	if err != nil || badPort != nil || number == 0 || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }) {
		return "", fmt.Errorf("%+.80q is not an address: use HOST:PORT with a port from 1 to 65535, such as 127.0.0.1:8080", given)
	}
	return address, nil
}

// ListenTCP opens a port for local programs. Commands do so before they join the network, so that a port in use is
// reported at once, and early clients wait instead of being refused.
func ListenTCP(address string) (*net.TCPListener, error) {
	at, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, listenError(address, err)
	}
	l, err := net.ListenTCP("tcp", at)
	return l, listenError(address, err)
}

// ListenUDP is ListenTCP for datagrams.
func ListenUDP(address string) (*net.UDPConn, error) {
	at, err := net.ResolveUDPAddr("udp", address)
	if err != nil {
		return nil, listenError(address, err)
	}
	socket, err := net.ListenUDP("udp", at)
	return socket, listenError(address, err)
}

func listenError(address string, err error) error {
	if err == nil {
		return nil
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return fmt.Errorf("cannot listen on %s (%w): choose another address or port", address, err)
}
