package selftest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

const (
	echoPort = 7
	// streamSize takes many packets of the full size, and datagramSize fits one.
	streamSize, datagramSize = 1 << 20, 1200
	// firewallPatience is how long a connection may take that the host's firewall may well drop.
	firewallPatience = 5 * time.Second
)

func echoStreams(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, conn) // the other end sees a failure
		}()
	}
}

// serveEcho has the peer send back whatever comes through the tunnel.
func (n *network) serveEcho() error {
	address := fmt.Sprint(":", echoPort)
	streams, err := n.peer.Listen("tcp", address)
	if err != nil {
		return err
	}
	n.opened = append(n.opened, streams)
	go echoStreams(streams)
	datagrams, err := n.peer.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	n.opened = append(n.opened, datagrams)
	go func() {
		for buffer := make([]byte, 2*datagramSize); ; {
			size, from, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo(buffer[:size], from) // the other end sees a loss
		}
	}()
	return nil
}

// exchange sends size random bytes, requires them back, and closes conn.
func exchange(ctx context.Context, conn net.Conn, size int) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.Read(sent)                  // it never fails
	go func() { _, _ = conn.Write(sent) }() // reading shows a failure
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	} else if !bytes.Equal(got, sent) {
		return errors.New("other bytes came back than were sent")
	}
	return nil
}

// dial connects with a socket of the host's, as any program would, but only once the host's routes lead
// into the tunnel. They do if it picks the tunnel's address as the source, and asking that sends nothing.
func dial(ctx context.Context, network string, from, to netip.Addr) (net.Conn, error) {
	target := netip.AddrPortFrom(to, echoPort)
	err := eventually(ctx, func() error {
		probe, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(target))
		if err != nil {
			return err
		}
		defer probe.Close()
		if source, _ := netip.ParseAddrPort(probe.LocalAddr().String()); source.Addr() != from {
			return fmt.Errorf("the host would send to %s from %s, and so not through the tunnel", to, source.Addr())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, target.String())
}

func checkTCP(ctx context.Context, from, to netip.Addr) (string, error) {
	conn, err := dial(ctx, "tcp", from, to)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("1 MiB went to %s and back", to), exchange(ctx, conn, streamSize)
}

func (n *network) checkTCP4(ctx context.Context) (string, error) {
	return checkTCP(ctx, n.hostIPv4(), n.peerIPv4())
}

func (n *network) checkTCP6(ctx context.Context) (string, error) {
	if own := ipv6Of(n.host); own.IsValid() {
		return checkTCP(ctx, own, ipv6Of(n.peer))
	}
	probe, err := net.ListenPacket("udp6", "[::1]:0")
	if err != nil {
		return "", remark("IPv6 is off on this host")
	}
	return "", errors.Join(errors.New("the interface has taken no IPv6 address"), probe.Close())
}

func (n *network) checkUDP(ctx context.Context) (string, error) {
	return fmt.Sprintf("%d bytes went to %s and back", datagramSize, n.peerIPv4()), eventually(ctx, func() error {
		conn, err := dial(ctx, "udp", n.hostIPv4(), n.peerIPv4())
		if err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		return exchange(attempt, conn, datagramSize)
	})
}

// checkInbound has the host itself, and then the peer, connect to a server at the host's overlay address.
func (n *network) checkInbound(ctx context.Context) (string, error) {
	l, err := net.Listen("tcp", netip.AddrPortFrom(n.hostIPv4(), 0).String())
	if err != nil {
		return "", err
	}
	defer l.Close()
	go echoStreams(l)
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
	if err == nil {
		err = exchange(ctx, conn, datagramSize)
	}
	if err != nil {
		return "", fmt.Errorf("the host does not reach its own address: %w", err)
	}
	attempt, cancel := context.WithTimeout(ctx, firewallPatience)
	defer cancel()
	if conn, err = n.peer.Dial(attempt, "tcp", l.Addr().String()); err != nil {
		return "", remark(fmt.Sprintf("the peer does not reach a server here, as happens when the host's firewall is closed to members (%v)", err))
	}
	return "the host and the peer reach a server at " + n.hostIPv4().String(), exchange(ctx, conn, streamSize)
}
