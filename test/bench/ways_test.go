package bench

import (
	"crypto/ecdh"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

var (
	waysFlag   = flag.String("ways", "", "the `ways` that BenchmarkWays measures beside a direct stream (default all)")
	beforeFlag = flag.Bool("ways-before", true, "whether BenchmarkWays also measures the released version")
)

// way is one way into the network. start sets it up, and returns where its client's connections arrive.
type way struct {
	name     string
	start    func(*site) net.Listener
	bothWays bool // it is measured as it receives too
	nowOnly  bool // the client has the tunnel, or the way shows a limit, so the released version is left out
}

func ways() []way {
	return []way{
		{name: "direct", start: (*site).direct},
		{name: "userspace", start: (*site).userspacePort, bothWays: true},
		{name: "proxy", start: (*site).userspaceProxy, bothWays: true},
		{name: "proxy-narrow", start: proxyOn(lab.Conditions{Rate: 100e6, Delay: 10 * time.Millisecond})},
		{name: "proxy-lossy", start: proxyOn(lab.Conditions{Rate: 100e6, Delay: 10 * time.Millisecond, Loss: 0.005})},
		{name: "dial", start: (*site).library, bothWays: true, nowOnly: true},
		{name: "wireguard", start: (*site).wireGuardNetstack, bothWays: true, nowOnly: true},
		{name: "router", start: (*site).router, bothWays: true},
		{name: "exit", start: (*site).exit, bothWays: true},
		{name: "kernel-router", start: (*site).kernelRouter, bothWays: true, nowOnly: true},
		{name: "forward", start: (*site).forward, bothWays: true},
		{name: "forward-alone", start: (*site).forwardAlone},
		{name: "quic", start: (*site).bareQUIC, nowOnly: true},
		{name: "egress", start: (*site).egress},
	}
}

// site is a network of one build. Its hub is the far end of every way, and the router and exit.
type site struct {
	*lab.Lab
	tb           testing.TB
	name         string
	binary       string
	token        string
	lan          *lab.Net
	printer, web *lab.Host // behind the hub
	hub, spoke   *lab.Daemon
	userspace    func() *lab.Daemon
	members      int
	ports        uint16
}

const (
	loopback  = "127.0.0.1"
	socksPort = loopback + ":1080"
	officeLAN = "192.168.250.0/24"
)

func newSite(tb testing.TB, l *lab.Lab, name, binary string) *site {
	s := &site{Lab: l, tb: tb, name: name, binary: binary, token: l.NewToken(), lan: l.LAN(), ports: 7000}
	office, internet := l.LAN(lab.Subnet(officeLAN), lab.NoMulticast), l.Routed()
	s.printer, s.web = l.Host(name+"-printer", office), l.Host(name+"-web", internet)
	h := l.Host(name+"-hub", internet)
	h.Attach(office)
	h.Attach(s.lan)
	s.hub = s.command(h, "--address", s.nextAddress(), "--debug",
		"--advertise-routes", officeLAN, "--advertise-exit", "--egress", "--egress-allow", s.web.IPv4().String()).Start()
	s.spoke = s.join(s.host("spoke"), "--accept-routes")
	s.userspace = sync.OnceValue(func() *lab.Daemon {
		return s.join(s.host("userspace"), "--userspace", "--userspace-forward", "80:8080")
	})
	return s
}

func (s *site) nextAddress() string {
	s.members++
	return overlayPrefix(s.members - 1)
}

func (s *site) host(name string, opts ...lab.HostOption) *lab.Host {
	return s.Host(s.name+"-"+name, s.lan, opts...)
}

func (s *site) command(h *lab.Host, args ...string) *lab.Daemon {
	d := h.Daemon(args...)
	d.Binary, d.Token = s.binary, s.token
	return d
}

func (s *site) join(h *lab.Host, args ...string) *lab.Daemon {
	d := s.command(h, append(args, "--address", s.nextAddress(), "--debug", s.hub.Bootstrap())...).Start()
	s.hub.Host.WaitPing(d.IPv4(), lab.Patience)
	d.WaitPath(s.hub, "direct", lab.Patience)
	s.hub.WaitPath(d, "direct", lab.Patience)
	return d
}

// listen opens a new port of a host's address.
func (s *site) listen(h *lab.Host, addr netip.Addr) net.Listener {
	s.ports++
	return h.Listen("tcp", netip.AddrPortFrom(addr, s.ports).String())
}

// dial starts a client that connects to l.
func dial(from *lab.Host, l net.Listener, how ...string) net.Listener {
	from.Spawn("dialer", append([]string{l.Addr().String()}, how...)...)
	return l
}

func (s *site) onHub() net.Listener  { return s.listen(s.hub.Host, overlay(0)) }
func (s *site) direct() net.Listener { return dial(s.spoke.Host, s.onHub(), "tcp") }

func (s *site) router() net.Listener {
	return dial(s.spoke.Host, s.listen(s.printer, s.printer.IPv4()), "tcp")
}

func (s *site) exit() net.Listener {
	return dial(s.join(s.host("traveller"), "--exit-node", s.hub.ID()).Host, s.listen(s.web, s.web.IPv4()), "tcp")
}

func (s *site) egress() net.Listener {
	s.command(s.spoke.Host, "proxy", "--listen", socksPort).Launch()
	return dial(s.spoke.Host, s.listen(s.web, s.web.IPv4()), "socks", socksPort)
}

// userspacePort has the client on the hub, so its "sends" is what the userspace node receives.
func (s *site) userspacePort() net.Listener {
	d := s.userspace()
	s.hub.Host.Spawn("dialer", netip.AddrPortFrom(d.IPv4(), 80).String(), "tcp")
	return d.Host.Listen("tcp", loopback+":8080")
}

func (s *site) userspaceProxy() net.Listener {
	return dial(s.userspace().Host, s.onHub(), "socks", socksPort)
}

// proxyOn is userspaceProxy where the link is the limit, and the stack must recover from losses.
func proxyOn(link lab.Conditions) func(*site) net.Listener {
	return func(s *site) net.Listener {
		h := s.host(fmt.Sprint("far", s.members), lab.Emulated)
		s.join(h, "--userspace")
		h.Link().Emulate(link)
		return dial(h, s.onHub(), "socks", socksPort)
	}
}

func (s *site) library() net.Listener {
	h := s.host("library")
	h.Env = append(h.Env, "EDGEVPNTOKEN="+s.token)
	return dial(h, s.onHub(), "library", s.nextAddress())
}

func (s *site) forward() net.Listener { return s.forwardBetween(s.spoke.Host, s.hub.Host) }

// forwardAlone has each command run a node of its own, with no tunnel.
func (s *site) forwardAlone() net.Listener {
	return s.forwardBetween(s.host("caller"), s.host("owner"))
}

func (s *site) forwardBetween(caller, owner *lab.Host) net.Listener {
	const local = loopback + ":9000"
	l := s.listen(owner, netip.MustParseAddr(loopback))
	s.command(owner, "service-add", owner.Name, l.Addr().String()).Launch()
	s.command(caller, "service-connect", owner.Name, local).Launch()
	caller.Spawn("dialer", local, "tcp")
	return l
}

// wireGuardNetstack is the library's like: a stack in the client, and an interface at the far end.
func (s *site) wireGuardNetstack() net.Listener {
	lan := s.LAN()
	server, client := s.Host("wireguard-hub", lan), s.Host("wireguard-netstack", lan)
	serverKey, serverErr := ecdh.X25519().GenerateKey(rand.Reader)
	clientKey, clientErr := ecdh.X25519().GenerateKey(rand.Reader)
	check(s.tb, errors.Join(serverErr, clientErr))
	settings := func(own, other *ecdh.PrivateKey, at *lab.Host, nth int) string {
		return fmt.Sprintf("private_key=%x\nlisten_port=%d\npublic_key=%x\nendpoint=%v\nallowed_ip=%v/32\n",
			own.Bytes(), wireGuardPort, other.PublicKey().Bytes(), netip.AddrPortFrom(at.IPv4(), wireGuardPort), overlay(nth))
	}
	server.Spawn("wireguard", "--foreground", wireGuardDevice)
	configureWireGuard(s.tb, s.Lab, server, settings(serverKey, clientKey, client, 1))
	server.Run("ip", "address", "add", overlayPrefix(0), "dev", wireGuardDevice)
	server.Run("ip", "link", "set", wireGuardDevice, "mtu", strconv.Itoa(mtu), "up")
	return dial(client, s.listen(server, overlay(0)), "wireguard", overlay(1).String(), strconv.Itoa(mtu), settings(clientKey, serverKey, server, 0))
}

// stream has the next client send or receive, and returns the rate and the machine's CPU time for a gigabyte. It
// counts after the buffers on the way have filled.
func stream(tb testing.TB, l net.Listener, verb string, length time.Duration) (gigabits, cpu float64) {
	const warmUp = 200 * time.Millisecond
	defer time.AfterFunc(lab.Patience, func() { _ = l.Close() }).Stop()
	c, err := l.Accept()
	check(tb, err)
	defer c.Close()
	if tcp, ok := c.(*net.TCPConn); ok {
		check(tb, tcp.SetLinger(0)) // leave nothing to deliver during the next run
	}
	_, err = c.Write([]byte(verb[:1]))
	check(tb, errors.Join(err, c.SetDeadline(time.Now().Add(length+lab.Patience))))
	move, block := c.Write, make([]byte, 128<<10)
	if verb == "sends" {
		move = c.Read
	}
	run := func(length time.Duration) (got delivered) {
		for start := time.Now(); got.Seconds < length.Seconds(); got.Seconds = time.Since(start).Seconds() {
			n, err := move(block)
			check(tb, err)
			got.Bytes += float64(n)
		}
		return got
	}
	run(warmUp)
	before := machineCPU(tb)
	got := run(length)
	return got.gigabitsPerSecond(), (machineCPU(tb) - before).Seconds() / got.Bytes * 1e9
}

// course is one way of one site, in one direction.
type course struct {
	site      *site
	way, verb string
	listener  net.Listener
}

func (c course) row() string { return c.way + ", the client " + c.verb }

func chooseWays(tb testing.TB, names string) []way {
	all := ways()
	if names == "" {
		return all
	}
	chosen := []way{all[0]}
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(all, func(w way) bool { return w.name == name })
		if i < 1 {
			tb.Fatalf("-ways: %q is not one of those in docs/internals/testing.md", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

// courses starts the ways on each site, of which this build's is the first.
func courses(chosen []way, sites []*site) (all []course) {
	for _, w := range chosen {
		for i, s := range sites {
			if i > 0 && w.nowOnly {
				continue
			}
			l := w.start(s)
			if all = append(all, course{s, w.name, "sends", l}); w.bothWays {
				all = append(all, course{s, w.name, "receives", l})
			}
		}
	}
	return all
}

// BenchmarkWays compares one TCP stream by each other way into the network with a direct one, in turns.
func BenchmarkWays(b *testing.B) {
	l := lab.New(b, lab.Large)
	sites := []*site{newSite(b, l, "now", l.Binary())}
	if *beforeFlag {
		sites = append(sites, newSite(b, l, "before", l.Released()))
	}
	all, length := courses(chooseWays(b, *waysFlag), sites), time.Duration(*secondsFlag)*time.Second
	for _, c := range all { // so that nothing is still starting during the first runs
		stream(b, c.listener, c.verb, time.Millisecond)
	}
	var rates, costs samples
	for range *runsFlag {
		for _, c := range all {
			rate, cost := stream(b, c.listener, c.verb, length)
			rates.add(c.row(), c.site.name, rate)
			costs.add(c.row(), c.site.name, cost)
		}
	}
	lines := [][]string{{"Way", "Gbit/s", "Of a direct stream", "The machine's CPU, s/GB", lab.Release + ", Gbit/s", "Of its direct stream"}}
	for _, row := range rates.rows {
		now, before := rates.values[cell{row, "now"}], rates.values[cell{row, "before"}]
		lines = append(lines, []string{
			row, summary(now), ratio(now, rates.values[cell{rates.rows[0], "now"}]), figure(median(costs.values[cell{row, "now"}])),
			summary(before), ratio(before, rates.values[cell{rates.rows[0], "before"}]),
		})
	}
	fmt.Printf("\nMedian (range) of %d runs of %d s:\n\n%s\n", *runsFlag, *secondsFlag, markdown(lines...))
	for _, c := range all {
		if *profileFlag != "" && c.way == "proxy" && c.site == sites[0] {
			profileProxy(b, c, length)
		}
	}
}

// profileProxy runs a stream once more, uncounted, and saves the userspace node's CPU profile.
func profileProxy(tb testing.TB, c course, length time.Duration) {
	var (
		asker sync.WaitGroup
		data  string
		err   error
	)
	asker.Go(func() {
		data, err = c.site.userspace().Request(http.MethodGet, fmt.Sprint("/debug/pprof/profile?seconds=", length.Seconds()), "")
	})
	stream(tb, c.listener, c.verb, length)
	asker.Wait()
	check(tb, errors.Join(err, os.MkdirAll(*profileFlag, 0o755)))
	check(tb, os.WriteFile(filepath.Join(*profileFlag, "proxy-"+c.verb+".prof"), []byte(data), 0o644))
}
