package platform

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"testing"
)

func TestWindowsIsGivenADNSServerOnPort53(t *testing.T) {
	usual := netip.MustParseAddrPort("127.0.0.1:15353")
	for system, keepsUsual := range map[System]bool{Linux: true, MacOS: true, Windows: false} {
		all := system.DNSAddresses(usual)
		if (all[0] == usual) != keepsUsual || slices.ContainsFunc(all, func(a netip.AddrPort) bool { return !system.CanAsk(a) }) {
			t.Errorf("%s is given %v", system, all)
		}
	}
}

func TestSocketErrorsReadAlikeOnEverySystem(t *testing.T) {
	for cause, want := range map[error]syscall.Errno{
		syscall.EADDRINUSE: syscall.EADDRINUSE, syscall.Errno(10048): syscall.EADDRINUSE, syscall.Errno(10061): syscall.ECONNREFUSED, errors.New("late"): 0,
	} {
		if got := Errno(&net.OpError{Err: os.NewSyscallError("bind", cause)}); got != want {
			t.Errorf("%v reads as %v", cause, got)
		}
	}
}

func TestOnlyAClosedAccessListIsPrivate(t *testing.T) {
	const user = "S-1-5-21-1-2-3-1001"
	for _, c := range []struct {
		sddl, user string
		want       bool
	}{
		{privateDescriptor(""), "", true},
		{privateDescriptor(user), user, true},
		{"D:AI(A;ID;FA;;;SY)(A;ID;FA;;;BA)(D;;FA;;;WD)", "", true},
		{privateDescriptor(user), "", false},
		{"D:AI(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;0x1200a9;;;BU)", user, false},
		{"D:NO_ACCESS_CONTROL", "", false},
	} {
		if isPrivateDescriptor(c.sddl, c.user) != c.want {
			t.Errorf("%s is private for %q: %v", c.sddl, c.user, !c.want)
		}
	}
}

func TestWindowsAsksItsInterfacesServersAndReadsNoUnixFile(t *testing.T) {
	router, placeholder, unscoped := netip.MustParseAddr("192.168.1.1"), netip.MustParseAddr("fec0:0:0:ffff::1"), netip.MustParseAddr("fe80::1")
	listed := func(string) ([]netip.Addr, error) { return []netip.Addr{placeholder, unscoped, router, router}, nil }
	if servers, lacking := Windows.serversInPlaceOf(resolvConf, listed); !lacking || len(servers) != 1 || servers[0] != router {
		t.Errorf("Windows has %v in place of the file (%v)", servers, lacking)
	}
	for system, path := range map[System]string{Linux: resolvConf, MacOS: resolvConf, Windows: `C:\Users\me\resolv.conf`} {
		if _, lacking := system.serversInPlaceOf(path, listed); lacking {
			t.Errorf("%v does not read %s", system, path)
		}
	}
}
