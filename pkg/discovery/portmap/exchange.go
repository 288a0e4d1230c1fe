package portmap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

const (
	// serverPort and isAnswer are the same in NAT-PMP and PCP.
	serverPort = 5351
	isAnswer   = 0x80 // in the opcode
	maxAnswer  = 1100
	// A request is repeated after firstResend, doubling, and given up after the wait of lastResend.
	firstResend, lastResend = 250 * time.Millisecond, time.Second
)

// exchange sends a request of NAT-PMP or PCP, and returns the gateway's answer, which has at least size bytes.
func exchange(ctx context.Context, r Request, request []byte, size int) ([]byte, error) {
	conn, err := new(net.Dialer).DialUDP(ctx, "udp4", netip.AddrPortFrom(r.Local, 0), netip.AddrPortFrom(r.Gateway, serverPort))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	answer := make([]byte, maxAnswer)
	for wait := firstResend; ; wait *= 2 {
		var n int
		if err = conn.SetDeadline(time.Now().Add(wait)); err == nil {
			_, err = conn.Write(request)
		}
		if err == nil {
			n, err = conn.Read(answer)
		}
		switch {
		case err == nil:
			return answer[:n], check(request, answer[:n], size)
		case errors.Is(err, syscall.ECONNREFUSED):
			return nil, fmt.Errorf("%w: the port is closed", errRefused)
		case !errors.Is(err, os.ErrDeadlineExceeded) || wait >= lastResend:
			return nil, err
		}
	}
}

// check reads the first four bytes, which give the version, the opcode and the result in both protocols.
func check(request, answer []byte, size int) error {
	switch {
	case len(answer) < 4:
	case answer[0] != request[0]:
		return fmt.Errorf("%w: it speaks version %d", errRefused, answer[0])
	case answer[3] != 0:
		return fmt.Errorf("%w: result code %d", errRefused, answer[3])
	case answer[1] == request[1]|isAnswer && len(answer) >= size:
		return nil
	}
	return errors.New("the answer is malformed")
}
