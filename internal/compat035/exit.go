package compat035

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/mudler/edgevpn/pkg/node/wire"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	maxHeader     = 256 << 10
	headerTimeout = 30 * time.Second
)

// answerRequest makes a 0.35 proxy's request, through our own exit.
func answerRequest(ctx context.Context, s network.Stream, dial wire.Dialer) error {
	_ = s.SetReadDeadline(time.Now().Add(headerTimeout)) // if the stream has ended, the read says so
	request, err := readRequest(s)
	if err != nil {
		return err
	}
	_ = s.SetReadDeadline(time.Time{})
	request.URL.Scheme, request.URL.Host = "http", request.Host
	if request.URL.Port() == "443" {
		request.URL.Scheme = "https"
	}
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeader,
		DialContext: func(ctx context.Context, _, target string) (net.Conn, error) { return dial(ctx, target) },
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return writeFailure(s, err)
	}
	defer response.Body.Close()
	return response.Write(s)
}

// writeFailure passes on a refusal's reason alone. Other errors may tell of the exit's own network.
func writeFailure(w io.Writer, failure error) error {
	status, reason := http.StatusBadGateway, "no answer"
	if r, ok := errors.AsType[*protocol.Refusal](failure); ok {
		if reason = r.Reason; r.Code == protocol.RefusedForbidden {
			status = http.StatusForbidden
		}
	}
	body := "edgevpn: the exit did not connect: " + reason + "\n"
	_, err := fmt.Fprintf(w, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", status, http.StatusText(status), len(body), body)
	return err
}

// exitStream is a stream to a 0.35 exit. Of what is written to it, it passes on
// the one request that such an exit takes.
type exitStream struct {
	network.Stream
	written *io.PipeWriter
}

func newExitStream(s network.Stream) exitStream {
	pending, written := io.Pipe()
	go func() {
		request, err := readRequest(pending)
		if err == nil {
			request.Close = true
			err = request.Write(s)
		}
		if err != nil {
			_ = s.Reset()
		}
		_, _ = io.Copy(io.Discard, pending) // until the stream ends
	}()
	return exitStream{s, written}
}

func (s exitStream) Write(p []byte) (int, error) { return s.written.Write(p) }
func (s exitStream) CloseWrite() error           { return s.written.Close() }
func (s exitStream) Close() error                { return errors.Join(s.written.Close(), s.Stream.Close()) }
func (s exitStream) Reset() error                { return errors.Join(s.Stream.Reset(), s.written.Close()) }

// readRequest bounds the header, which http.ReadRequest does not.
func readRequest(r io.Reader) (*http.Request, error) {
	limited := &io.LimitedReader{R: r, N: maxHeader}
	request, err := http.ReadRequest(bufio.NewReader(limited))
	if err != nil {
		return nil, err
	}
	limited.N, request.RequestURI = 1<<63-1, ""
	if _, given := request.Header["User-Agent"]; !given {
		request.Header.Set("User-Agent", "") // or Go would add its own
	}
	return request, nil
}
