package cli

import (
	"io"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/mudler/edgevpn/pkg/api"
	"github.com/mudler/edgevpn/pkg/config"
	"github.com/mudler/edgevpn/pkg/services/routes"
	"github.com/mudler/edgevpn/pkg/services/userspace"
)

func (d *daemon) startRoutes() (err error) {
	if d.routes, err = routes.Start(d.node, d.tunnel, d.names); err != nil {
		return err
	}
	d.own(d.routes)
	d.keepBlock()
	return nil
}

// readRoutes changes the running routes' settings. Restarting them would let packets slip past the exit.
func readRoutes(c *cli.Context) (starter, error) {
	settings, err := config.ReadRoutes(c)
	return func(d *daemon) (io.Closer, error) { return nil, d.routes.Configure(settings) }, err
}

// readGateway returns what serves the proxy and the forwarded ports of a node in userspace.
func readGateway(c *cli.Context) (starter, error) {
	gateway, err := config.ReadGateway(c)
	return func(d *daemon) (io.Closer, error) {
		if d.stack == nil {
			return nil, nil
		}
		network := &userspace.Network{Stack: d.stack, Tunnel: d.tunnel, Names: d.names, Routes: d.routes}
		return network.Serve(gateway, d.log)
	}, err
}

func describeRoutes(t *table, s api.Status, names names) {
	if len(s.Routes.Subnets) == 0 && len(s.Routes.Exits) == 0 {
		return
	}
	t.row()
	t.row("ROUTE", "THROUGH", "STATE")
	for _, exit := range s.Routes.Exits {
		t.row("internet", names.of(exit.ID), string(exit.State))
	}
	for _, route := range s.Routes.Subnets {
		var through []string
		if route.Via != "" {
			through = append(through, names.of(route.Via))
		}
		for _, id := range route.Routers {
			if route.Via == "" {
				through = append(through, names.of(id))
			} else if id != route.Via {
				through = append(through, "("+names.of(id)+")")
			}
		}
		t.row(route.Subnet.String(), strings.Join(through, " "), string(route.State))
	}
}
