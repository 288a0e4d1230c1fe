package cli

import (
	"strings"

	"github.com/mudler/edgevpn/api/types"
)

func describeRoutes(t *table, s types.Status, names names) {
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
