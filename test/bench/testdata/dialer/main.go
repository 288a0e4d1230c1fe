// Command dialer is the client of BenchmarkWays. It connects to a server again and again, and each time sends or
// receives as fast as it can, as the server's first byte tells it, until the server hangs up.
//
//	dialer SERVER tcp | quic | socks PROXY | library PREFIX | wireguard ADDRESS MTU SETTINGS
package main

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/net/proxy"
	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun/netstack"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func main() {
	dial, block := choose(os.Args[2], os.Args[3:]), make([]byte, 128<<10)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		c, err := dial(ctx, "tcp", os.Args[1])
		if cancel(); err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		move := c.Read
		if _, err = c.Read(block[:1]); block[0] == 's' {
			move = c.Write
		}
		for err == nil {
			_, err = move(block)
		}
		c.Close()
	}
}

func choose(kind string, args []string) dialFunc {
	switch kind {
	case "quic":
		return dialQUIC
	case "socks":
		return must(proxy.SOCKS5("tcp", args[0], nil, nil)).(proxy.ContextDialer).DialContext
	case "library":
		return must(edgevpn.Start(context.Background(), edgevpn.Config{
			Token: must(token.Parse([]byte(os.Getenv("EDGEVPNTOKEN")))), Mode: edgevpn.Userspace, StateDir: "state",
			Network: edgevpn.Network{NoDHT: true, NoPortMapping: true},
			Address: edgevpn.Address{Fixed: netip.MustParsePrefix(args[0])},
		})).Dial
	case "wireguard":
		tunnel, stack, err := netstack.CreateNetTUN([]netip.Addr{netip.MustParseAddr(args[0])}, nil, must(strconv.Atoi(args[1])))
		d := device.NewDevice(must(tunnel, err), conn.NewDefaultBind(), device.NewLogger(device.LogLevelError, ""))
		must(d, d.IpcSet(args[2]))
		must(d, d.Up())
		return stack.DialContext
	}
	return new(net.Dialer).DialContext
}

// dialQUIC returns the stream that the server opens. The server's certificate is a throwaway.
func dialQUIC(ctx context.Context, _, address string) (net.Conn, error) {
	secure := &tls.Config{NextProtos: []string{"bench"}, InsecureSkipVerify: true}
	c, err := quic.DialAddr(ctx, address, secure, &quic.Config{InitialPacketSize: 1200, DisablePathMTUDiscovery: true, KeepAlivePeriod: 10 * time.Second})
	if err != nil {
		return nil, err
	}
	stream, err := c.AcceptStream(c.Context()) // which may be many runs later
	return quicStream{stream, c}, err
}

type quicStream struct {
	*quic.Stream
	*quic.Conn
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
