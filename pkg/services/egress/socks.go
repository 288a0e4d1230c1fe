package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// The parts of SOCKS5 (RFC 1928) that are served: the CONNECT command, with no authentication or a password (RFC 1929).
const (
	socksVersion = 5

	methodNone         = 0
	methodPassword     = 2
	methodUnacceptable = 0xff

	passwordVersion              = 1
	passwordRight, passwordWrong = 0, 1

	commandConnect = 1

	addressIPv4 = 1
	addressName = 3
	addressIPv6 = 4
)

type socksReply byte

const (
	replyOK socksReply = iota
	replyFailure
	replyForbidden
	replyNoNetwork
	replyNoHost
	replyRefused
	_ // TTL expired
	replyBadCommand
	replyBadAddress
)

func (r socksReply) send(w io.Writer) error {
	_, err := w.Write([]byte{socksVersion, byte(r), 0, addressIPv4, 0, 0, 0, 0, 0, 0})
	return err
}

func socksReplyTo(err error) socksReply {
	switch services.CodeOf(err) {
	case protocol.RefusedForbidden:
		return replyForbidden
	case protocol.RefusedMissing, protocol.RefusedUnreachable, protocol.RefusedNoRoute:
		return replyNoNetwork
	case protocol.RefusedTarget, protocol.RefusedNoAnswer:
		return replyNoHost
	case protocol.RefusedClosedPort:
		return replyRefused
	default:
		return replyFailure
	}
}

func (p *proxy) serveSOCKS(ctx context.Context, c *client) {
	target, err := readSOCKS(c, p.password)
	if err != nil {
		p.logFailure(ctx, "", err)
		return
	}
	far, err := p.dial(ctx, target)
	if err != nil {
		p.logFailure(ctx, target, err)
		_ = socksReplyTo(err).send(c)
		return
	}
	_ = replyOK.send(c) // if c is broken, the tunnel finds out
	c.tunnel(ctx, far)
}

// readSOCKS takes a client through the greeting and returns the host:port of its request. It reads nothing beyond
// the request, and tells the client what it does not support.
func readSOCKS(c io.ReadWriter, password Password) (string, error) {
	if err := greetSOCKS(c, password); err != nil {
		return "", err
	}
	r := fieldReader{r: c}
	head := r.bytes(4) // version, command, reserved, address type
	var host string
	switch head[3] {
	case addressIPv4:
		host = net.IP(r.bytes(net.IPv4len)).String()
	case addressIPv6:
		host = net.IP(r.bytes(net.IPv6len)).String()
	case addressName:
		host = string(r.counted())
	default:
		_ = replyBadAddress.send(c)
		return "", errors.New("the SOCKS5 request has no known type of address")
	}
	port := binary.BigEndian.Uint16(r.bytes(2))
	if r.err != nil {
		return "", r.err
	}
	if head[0] != socksVersion || head[1] != commandConnect {
		_ = replyBadCommand.send(c)
		return "", errors.New("only SOCKS5 CONNECT is supported, not BIND or UDP")
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

// greetSOCKS agrees on a method with the client, and takes its password if there is to be one.
func greetSOCKS(c io.ReadWriter, password Password) error {
	r := fieldReader{r: c}
	version := r.bytes(1)[0]
	methods := r.counted()
	if r.err != nil {
		return r.err
	}
	method, wanted := byte(methodNone), "without a password"
	if password != "" {
		method, wanted = methodPassword, "with the proxy's password"
	}
	if version != socksVersion || !slices.Contains(methods, method) {
		_, _ = c.Write([]byte{socksVersion, methodUnacceptable})
		return errors.New("the client needs SOCKS5 " + wanted)
	}
	if _, err := c.Write([]byte{socksVersion, method}); err != nil || method == methodNone {
		return err
	}

	version = r.bytes(1)[0]
	r.counted() // the user name
	given := r.counted()
	if r.err != nil {
		return r.err
	}
	if version != passwordVersion || !password.admits(string(given)) {
		_, _ = c.Write([]byte{passwordVersion, passwordWrong})
		return errors.New("the client gave a wrong password")
	}
	_, err := c.Write([]byte{passwordVersion, passwordRight})
	return err
}

// fieldReader reads fields until the first error, and yields zeros after it.
type fieldReader struct {
	r   io.Reader
	err error
}

func (f *fieldReader) bytes(n int) []byte {
	b := make([]byte, n)
	if f.err == nil {
		_, f.err = io.ReadFull(f.r, b)
	}
	return b
}

// counted reads a field that follows its length in one byte.
func (f *fieldReader) counted() []byte { return f.bytes(int(f.bytes(1)[0])) }
