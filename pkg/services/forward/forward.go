// Package forward carries a TCP or UDP port from one member to others.
//
// Expose offers a target under a name. ConnectTCP and ConnectUDP serve a local port whose clients reach that target.
// The name is looked up for each new client, so the two ends may start, stop and move in any order.
// A Keeper runs either end for a daemon, and remembers it.
package forward

import (
	"context"
	"net"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

// Service is a port to offer.
type Service struct {
	Name   string
	Target string // host:port, dialled afresh for each client
	UDP    bool
}

// Expose offers s until ctx ends.
func Expose(ctx context.Context, mesh services.Mesh, s Service, log *zap.Logger) error {
	return mesh.Serve(ctx, s.offer(log))
}

func (s Service) offer(log *zap.Logger) services.Offer {
	log = log.With(zap.String("service", s.Name), zap.String("target", s.Target))
	return services.Offer{
		Entry:  services.Entry{Kind: services.Service, Name: s.Name, UDP: s.UDP},
		Notify: services.LogOfferStatus(log),
		Handle: func(ctx context.Context, c *services.Conn) { s.serve(ctx, c, log) },
	}
}

func (s Service) serve(ctx context.Context, c *services.Conn, log *zap.Logger) {
	target := services.DialTarget(ctx, c, s.Name, network(s.UDP), s.Target, log)
	if target == nil {
		return
	}
	defer target.Close()
	switch target := target.(type) {
	case *net.TCPConn:
		services.Splice(ctx, c, target)
	case *net.UDPConn:
		serveDatagrams(c, target, log)
	}
}

// ConnectTCP passes each connection to l on to the named service, until ctx ends. A client that cannot be served is
// reset, and the reason is logged.
func ConnectTCP(ctx context.Context, mesh services.Mesh, name string, l *net.TCPListener, log *zap.Logger) {
	log = log.With(zap.String("service", name))
	services.ServeTCP(ctx, l, log, func(ctx context.Context, client *net.TCPConn) {
		c, err := dial(ctx, mesh, name, false, log)
		if err != nil {
			services.Abort(client)
			return
		}
		services.Splice(ctx, client, c)
	})
}

// Check returns the reason why a client could not be passed on to the named service now, as far as the ledger tells.
func Check(ctx context.Context, mesh services.Mesh, name string, udp bool) error {
	e, err := mesh.Lookup(ctx, services.Service, name)
	if err == nil && e.UDP != udp {
		return services.Refuse(protocol.RefusedInvalid,
			"service %q is %s, not %s: give --udp at both ends or at neither", name, network(e.UDP), network(udp))
	}
	return err
}

// dial connects to the service, or logs why it cannot.
func dial(ctx context.Context, mesh services.Mesh, name string, udp bool, log *zap.Logger) (c *services.Conn, err error) {
	if err = Check(ctx, mesh, name, udp); err == nil {
		c, err = services.Reach(ctx, mesh, services.Service, name, "")
	}
	if err != nil && ctx.Err() == nil {
		log.Warn("cannot connect to the service", zap.Error(err))
	}
	return c, err
}

func network(udp bool) string {
	if udp {
		return "udp"
	}
	return "tcp"
}
