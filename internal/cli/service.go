package cli

import (
	"context"
	"net"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/forward"
)

func serviceAddCommand() *cli.Command {
	return &cli.Command{
		Name: "service-add", Aliases: []string{"sa"}, ArgsUsage: "NAME HOST:PORT",
		Usage: "offer a TCP or UDP port to the other members",
		UsageText: `edgevpn service-add --token-file token ssh 127.0.0.1:22
sudo edgevpn service-add --keep ssh 22`,
		Flags:  forwardFlags("the `HOST:PORT` to pass clients on to, in place of the second argument"),
		Action: addService,
	}
}

func serviceConnectCommand() *cli.Command {
	return &cli.Command{
		Name: "service-connect", Aliases: []string{"sc"}, ArgsUsage: "NAME HOST:PORT",
		Usage: "serve a member's service on a local port",
		UsageText: `edgevpn service-connect --token-file token ssh 127.0.0.1:2222
sudo edgevpn service-connect --keep ssh 2222`,
		Flags:  forwardFlags("the `HOST:PORT` to listen on, in place of the second argument"),
		Action: connectService,
	}
}

func forwardFlags(addressUsage string) []cli.Flag {
	return entryFlags(
		&cli.StringFlag{Name: "address", Usage: addressUsage},
		&cli.BoolFlag{Name: "udp", Usage: "carry UDP instead of TCP; give it at both ends"},
		&cli.BoolFlag{Name: "keep", Usage: "have the daemon do it from now on, also after a restart, and return"},
	)
}

func serviceOperands(c *cli.Context) (name, address string, err error) {
	if name, address, err = entryOperands(c, "address"); err == nil {
		address, err = forward.ParseAddress(address)
	}
	return name, address, err
}

func addService(c *cli.Context) error {
	name, target, err := serviceOperands(c)
	if err != nil {
		return err
	}
	if c.Bool("keep") {
		return keepForward(c, types.Forward{Kind: types.ForwardOffer, Name: name, Address: target, UDP: c.Bool("udp")})
	}
	return withOffer(c, services.Service, func(ctx context.Context, d *daemon) error {
		return forward.Expose(ctx, d.mesh, forward.Service{Name: name, Target: target, UDP: c.Bool("udp")}, d.log)
	})
}

func connectService(c *cli.Context) error {
	name, address, err := serviceOperands(c)
	if err != nil {
		return err
	}
	if c.Bool("keep") {
		return keepForward(c, types.Forward{Kind: types.ForwardConnect, Name: name, Address: address, UDP: c.Bool("udp")})
	}
	if c.Bool("udp") {
		socket, err := forward.ListenUDP(address)
		if err != nil {
			return err
		}
		defer socket.Close()
		return serveLocally(c, name, socket.LocalAddr(), func(ctx context.Context, d *daemon) error {
			return forward.ConnectUDP(ctx, d.mesh, name, socket, d.log)
		})
	}
	l, err := forward.ListenTCP(address)
	if err != nil {
		return err
	}
	defer l.Close()
	return serveLocally(c, name, l.Addr(), func(ctx context.Context, d *daemon) error {
		forward.ConnectTCP(ctx, d.mesh, name, l, d.log)
		return nil
	})
}

// serveLocally runs serve, and meanwhile points out a mistyped name before the first client comes to grief on it.
func serveLocally(c *cli.Context, name string, at net.Addr, serve func(context.Context, *daemon) error) error {
	return withDaemon(c, func(ctx context.Context, d *daemon) error {
		logListening(d.log, at, true)
		defer wake.Go(ctx, func(ctx context.Context) {
			if err := forward.Check(ctx, d.mesh, name, c.Bool("udp")); err != nil && ctx.Err() == nil {
				d.log.Warn("clients are refused until the service is there", zap.Error(err))
			}
		})()
		return serve(ctx, d)
	})
}
