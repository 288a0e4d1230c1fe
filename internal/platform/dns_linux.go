package platform

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"

	"github.com/mudler/edgevpn/internal/platform/hostsfile"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	hostsPath = "/etc/hosts"
	// filesInterval is how soon a change that others make to the hosts file or to resolv.conf is seen.
	filesInterval = 2 * time.Second
)

type linuxDNS struct {
	config   DNSConfig
	link     resolvedLink
	resolved *follower
	refusal  atomic.Pointer[error] // by systemd-resolved, or nil if it has not been asked yet
	changed  chan struct{}
	stop     context.CancelFunc
	done     sync.WaitGroup

	// These belong to run.
	hosts     *hostsfile.File
	entries   []hostsfile.Entry // nil if they must be asked for
	remounted os.FileInfo
}

// OpenDNS sets the host up as c says, and keeps it so.
func OpenDNS(c DNSConfig) DNS {
	ctx, stop := context.WithCancel(context.Background())
	d := &linuxDNS{
		config: c, link: resolvedLink{name: c.Interface, server: c.Server}, changed: make(chan struct{}, 1), stop: stop,
		hosts: hostsfile.New(hostsPath, "The members on "+c.Interface+", for as long as the daemon runs. Changes to these lines are lost."),
	}
	d.link.domains.Store(&c.Domains)
	d.resolved = followResolved(busService{apply: d.link.apply, undo: d.link.revert, report: func(err error) {
		if errors.Is(err, errNotOnBus) {
			err = ErrNoResolved
		}
		if was := d.refusal.Swap(&err); was == nil || fmt.Sprint(*was) != fmt.Sprint(err) {
			wake.Up(d.changed)
		}
	}})
	if monitor, err := OpenMonitor(); err == nil { // the interface may be made again
		d.done.Go(func() { monitor.Run(ctx, func(bool) { d.resolved.refresh() }) })
	}
	d.done.Go(func() { d.run(ctx) })
	return d
}

func (d *linuxDNS) SetDomains(domains []string) {
	d.link.domains.Store(&domains)
	d.resolved.refresh()
}

func (d *linuxDNS) RefreshHosts() { wake.Up(d.changed) }

func (d *linuxDNS) Close() {
	d.stop()
	d.done.Wait()
	d.resolved.close()
}

func (d *linuxDNS) run(ctx context.Context) {
	said := ""
	for ticks := time.Tick(filesInterval); ; {
		select {
		case <-ctx.Done():
			if err := d.setHosts(nil); err != nil && !errors.Is(err, ErrNoHostsFile) {
				d.config.Report(DNSOutcome{ErrNoResolved, err})
			}
			d.hosts.Close()
			return
		case <-d.changed:
			d.entries = nil
		case <-ticks:
			d.refusal.CompareAndSwap(nil, new(ErrNoResolved)) // the bus hangs
		}
		start := time.Now()
		if refusal := d.refusal.Load(); refusal != nil {
			if outcome := d.reconcile(*refusal); fmt.Sprint(outcome) != said {
				said = fmt.Sprint(outcome)
				d.config.Report(outcome)
			}
		}
		wake.Rest(ctx, start, 40, filesInterval) // each change has the whole file written
	}
}

func (d *linuxDNS) reconcile(refusal error) DNSOutcome {
	if refusal == nil {
		stubs := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 53}), netip.AddrFrom4([4]byte{127, 0, 0, 54})}
		if servers := serversIn(resolvConf); len(servers) > 0 && slices.Contains(stubs, servers[0]) {
			var entries []hostsfile.Entry
			// Its stub searches no domain itself, and a resolv.conf that it does not write may lack ours.
			if slices.Contains(*d.link.domains.Load(), protocol.ConfirmedDomain) && !searches(resolvConf, protocol.ConfirmedDomain) {
				entries = d.wantedHosts()
			}
			_ = d.setHosts(entries) // tried again at the next tick, and reported at the end
			return DNSOutcome{}
		}
		refusal = ErrResolvedBypassed
	}
	return DNSOutcome{refusal, d.setHosts(d.wantedHosts())}
}

func (d *linuxDNS) wantedHosts() []hostsfile.Entry {
	if d.entries == nil {
		d.entries = d.config.Hosts()
	}
	return d.entries
}

// searches reports whether a resolv.conf has that search domain.
func searches(path, domain string) (found bool) {
	text, _ := os.ReadFile(path) // a missing file has none
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 0 && (fields[0] == "search" || fields[0] == "domain") {
			found = slices.Contains(fields, domain) // the last such line counts
		}
	}
	return found
}

func (d *linuxDNS) setHosts(entries []hostsfile.Entry) error {
	if len(entries) > 0 && isOuterHosts(hostsPath) { // whose programs cannot reach the members
		return ErrNoHostsFile
	}
	err := d.hosts.Set(entries)
	if !errors.Is(err, unix.EROFS) || os.Getenv("INVOCATION_ID") == "" {
		return err
	}
	if file, statErr := os.Stat(hostsPath); statErr == nil && !os.SameFile(file, d.remounted) && remountHosts() == nil {
		d.remounted = file
		return d.hosts.Set(entries)
	}
	return err
}

// remountHosts has systemd make the hosts file writable again, if our unit says that it is to be.
// That is a mount, which the kernel drops when an editor puts a new file in the old one's place.
func remountHosts() error {
	const service = "org.freedesktop.systemd1.Service"
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return err
	}
	defer bus.Close()
	unit := bus.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1/unit/self")
	paths, err := busProperty[[]string](ctx, unit, service, "ReadWritePaths")
	if err != nil || !slices.Contains(paths, "-"+hostsPath) && !slices.Contains(paths, hostsPath) {
		return err
	}
	const readOnly, create = false, false
	return unit.CallWithContext(ctx, service+".BindMount", 0, hostsPath, hostsPath, readOnly, create).Err
}

// KeepsName reports whether the host's settings, where they outlast an interface, hold that name or domain of ours.
func KeepsName(name string) (bool, error) {
	hosts, err := os.ReadFile(hostsPath)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return slices.Contains(strings.Fields(string(hosts)), name), err
}

// SweepHosts takes the lines of daemons that have died out of the hosts file.
func SweepHosts() error {
	if isOuterHosts(hostsPath) {
		return nil
	}
	hosts := hostsfile.New(hostsPath, "")
	defer hosts.Close()
	if err := hosts.Set(nil); !errors.Is(err, ErrNoHostsFile) {
		return err
	}
	return nil
}
