package platform

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const hostRules = resolverFiles(resolverDir)

// watchLinkResolvers has nothing to add, since macOS lists its servers in resolv.conf.
func watchLinkResolvers(string, func([]netip.Addr)) (stop func()) { return func() {} }

// configure runs ifconfig or route. The latter may complain and yet exit with 0.
func configure(program string, args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, "/sbin/"+program, args...)
	cmd.Stderr = &complaint
	err := cmd.Run()
	if complaint.Len() > 0 && (err != nil || program == "route") {
		err = errors.New(strings.TrimSpace(complaint.String()))
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", program, strings.Join(args, " "), err)
	}
	return nil
}

func familyOf(p netip.Prefix) string {
	if p.Addr().Is4() {
		return "inet"
	}
	return "inet6"
}

func (hostCalls) setUp(i net.Interface, mtu int) error {
	return configure("ifconfig", i.Name, "mtu", strconv.Itoa(mtu), "up")
}

func (hostCalls) addAddress(i net.Interface, p netip.Prefix) error {
	if p.Addr().Is4() { // a point-to-point interface wants an address for the far end too
		return configure("ifconfig", i.Name, "inet", p.String(), p.Addr().String(), "alias")
	}
	return configure("ifconfig", i.Name, "inet6", p.String(), "alias")
}

func (hostCalls) removeAddress(i net.Interface, p netip.Prefix) error {
	return configure("ifconfig", i.Name, familyOf(p), p.String(), "-alias")
}

func (hostCalls) addRoute(i net.Interface, to netip.Prefix) error {
	return configure("route", "-q", "-n", "add", "-"+familyOf(to), to.String(), "-interface", i.Name)
}

func (hostCalls) removeRoute(i net.Interface, to netip.Prefix) error {
	return configure("route", "-q", "-n", "delete", "-"+familyOf(to), to.String(), "-interface", i.Name)
}
