package portmap

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/huin/goupnp"
	igd "github.com/huin/goupnp/dcps/internetgateway2"
	"github.com/huin/goupnp/httpu"
	"github.com/huin/goupnp/soap"
	"github.com/huin/goupnp/ssdp"
)

const (
	searchTime  = 1200 * time.Millisecond // devices may take a second to answer
	searchSends = 2
	upnpTimeout = 3 * time.Second
	// onlyPermanentLeases is the error of a gateway that cannot expire mappings.
	onlyPermanentLeases = 725
)

// connectionService is what UPnP's three kinds of WAN connection have in common.
type connectionService interface {
	GetServiceClient() *goupnp.ServiceClient
	GetExternalIPAddressCtx(context.Context) (string, error)
	AddPortMappingCtx(ctx context.Context, remoteHost string, external uint16, protocol string,
		internal uint16, client string, enabled bool, description string, seconds uint32) error
	DeletePortMappingCtx(ctx context.Context, remoteHost string, external uint16, protocol string) error
}

type upnp struct {
	service connectionService
	local   netip.Addr
}

// findUPnP returns the gateway's connection service. Any host on the LAN can
// answer the search, so answers that point elsewhere are ignored.
func findUPnP(ctx context.Context, r Request) (router, error) {
	client, err := httpu.NewHTTPUClientAddr(r.Local.String())
	if err != nil {
		return nil, fmt.Errorf("UPnP: %w", err)
	}
	defer client.Close()
	search, cancel := context.WithTimeout(ctx, searchTime)
	defer cancel()
	answers, err := ssdp.RawSearch(search, client, ssdp.UPNPRootDevice, searchSends)
	if err != nil {
		return nil, fmt.Errorf("UPnP: %w", err)
	}
	ctx, cancel = context.WithTimeout(ctx, upnpTimeout)
	defer cancel()
	for _, answer := range answers {
		location, err := answer.Location()
		if err != nil || location.Hostname() != r.Gateway.String() {
			continue
		}
		for _, service := range servicesAt(ctx, location) {
			candidate := upnp{service, r.Local}
			if service.GetServiceClient().SOAPClient.EndpointURL.Hostname() != r.Gateway.String() {
				continue
			}
			// A gateway may list connections that are down.
			if _, err := candidate.address(ctx); err == nil {
				return candidate, nil
			}
		}
	}
	return nil, errors.New("UPnP: the gateway does not offer it")
}

func servicesAt(ctx context.Context, location *url.URL) (services []connectionService) {
	root, err := goupnp.DeviceByURLCtx(ctx, location)
	if err != nil {
		return nil
	}
	for _, urn := range []string{igd.URN_WANIPConnection_2, igd.URN_WANIPConnection_1, igd.URN_WANPPPConnection_1} {
		clients, _ := goupnp.NewServiceClientsFromRootDevice(root, location, urn) // the error says that there are none
		for _, client := range clients {
			switch urn {
			case igd.URN_WANIPConnection_2:
				services = append(services, &igd.WANIPConnection2{ServiceClient: client})
			case igd.URN_WANIPConnection_1:
				services = append(services, &igd.WANIPConnection1{ServiceClient: client})
			default:
				services = append(services, &igd.WANPPPConnection1{ServiceClient: client})
			}
		}
	}
	return services
}

func (upnp) method() string { return "UPnP" }

func (u upnp) address(ctx context.Context) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, upnpTimeout)
	defer cancel()
	outside, err := u.service.GetExternalIPAddressCtx(ctx)
	if err != nil {
		return netip.Addr{}, markRefusal(err)
	}
	if addr, _ := netip.ParseAddr(strings.TrimSpace(outside)); addr.IsGlobalUnicast() {
		return addr.WithZone(""), nil
	}
	return netip.Addr{}, fmt.Errorf("%w: it has no outside address", errRefused)
}

// markRefusal tells the gateway's own errors from those on the way to it.
func markRefusal(err error) error {
	if _, ok := errors.AsType[*soap.SOAPFaultError](err); ok {
		return fmt.Errorf("%w: %w", errRefused, err)
	}
	return err
}

func (u upnp) add(ctx context.Context, f forward) (_ forward, err error) {
	if f.outside, err = u.address(ctx); err != nil {
		return f, err
	}
	ctx, cancel := context.WithTimeout(ctx, upnpTimeout)
	defer cancel()
	add := func(seconds uint32) error {
		return u.service.AddPortMappingCtx(ctx, "", f.external, strings.ToUpper(f.protocol), f.internal, u.local.String(), true, "edgevpn", seconds)
	}
	err = add(uint32(f.life / time.Second))
	if fault, ok := errors.AsType[*soap.SOAPFaultError](err); ok && fault.Detail.UPnPError.Errorcode == onlyPermanentLeases {
		err = add(0)
	}
	return f, markRefusal(err)
}

func (u upnp) remove(ctx context.Context, f forward) {
	_ = u.service.DeletePortMappingCtx(ctx, "", f.external, strings.ToUpper(f.protocol)) // or else the lease runs out
}
