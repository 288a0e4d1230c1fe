package platform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mudler/edgevpn/internal/wake"
)

// rulesInterval is how soon a rule that others have removed is put back.
const rulesInterval = 5 * time.Second

// dnsRule has macOS or Windows send the questions about a domain to a server.
type dnsRule struct {
	server netip.AddrPort
	domain string
}

// name is what the host keeps the rule under. It says all about the rule, so none is ever read.
func (r dnsRule) name() string { return mainName + "_" + r.server.String() + "_" + r.domain }

var ruleName = regexp.MustCompile(`^` + mainName + `_([^_]+)_([a-z0-9_][a-z0-9_.-]*)$`)

// parseRule reports false for a name that is not one of ours.
func parseRule(name string) (dnsRule, bool) {
	parts := ruleName.FindStringSubmatch(name)
	if parts == nil {
		return dnsRule{}, false
	}
	server, err := netip.ParseAddrPort(parts[1])
	return dnsRule{server, parts[2]}, err == nil && server.Addr().IsLoopback()
}

// isAbandoned reports whether the daemon that made the rule has gone, and so left its address free.
func (r dnsRule) isAbandoned() bool {
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(r.server))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// ruleStore is where the host keeps such rules, also those of other programs.
type ruleStore interface {
	names() ([]string, error)
	add(dnsRule) error
	remove(name string) error
	// reload has the host heed the changes.
	reload()
}

func rulesIn(store ruleStore) (rules []dnsRule, err error) {
	names, err := store.names()
	for _, name := range names {
		if rule, ours := parseRule(name); ours {
			rules = append(rules, rule)
		}
	}
	return rules, err
}

// sweepRules removes the rules that drop picks.
func sweepRules(store ruleStore, drop func(dnsRule) bool) error {
	rules, err := rulesIn(store)
	rules = slices.DeleteFunc(rules, func(r dnsRule) bool { return !drop(r) })
	for _, rule := range rules {
		err = errors.Join(err, store.remove(rule.name()))
	}
	if len(rules) > 0 {
		store.reload()
	}
	return err
}

// setRules makes the rules for server those of these domains. A domain that another daemon has stays
// that one's: macOS would take the first server's "no such name", and Windows would heed neither rule.
func setRules(store ruleStore, server netip.AddrPort, domains []string) error {
	err := sweepRules(store, func(r dnsRule) bool {
		if r.server == server {
			return !slices.Contains(domains, r.domain)
		}
		return slices.Contains(domains, r.domain) && r.isAbandoned()
	})
	rules, listErr := rulesIn(store)
	if listErr != nil {
		return listErr
	}
	before := len(rules)
	for _, domain := range domains {
		rule := dnsRule{server, domain}
		at := slices.IndexFunc(rules, func(r dnsRule) bool { return r.domain == domain })
		switch _, valid := parseRule(rule.name()); {
		case !valid:
			err = errors.Join(err, fmt.Errorf("%q is no domain that the host takes", domain))
		case slices.Contains(rules, rule):
		case at >= 0:
			err = errors.Join(err, fmt.Errorf("the daemon of another network has %s", domain))
		default:
			err, rules = errors.Join(err, store.add(rule)), append(rules, rule)
		}
	}
	if len(rules) > before {
		store.reload()
	}
	return err
}

// ruleDNS is the DNS of macOS and Windows. It never uses the hosts file.
type ruleDNS struct {
	domains atomic.Pointer[[]string]
	changed chan struct{}
	stop    func()
}

func openRuleDNS(store ruleStore, c DNSConfig) DNS {
	d := &ruleDNS{changed: make(chan struct{}, 1)}
	d.SetDomains(c.Domains)
	d.stop = wake.Go(context.Background(), func(ctx context.Context) {
		said := ""
		for ticks := time.Tick(rulesInterval); ; {
			select {
			case <-ctx.Done():
				if err := setRules(store, c.Server, nil); err != nil {
					c.Report(DNSOutcome{err, ErrNoHostsFile})
				}
				return
			case <-d.changed:
			case <-ticks:
			}
			if err := setRules(store, c.Server, *d.domains.Load()); fmt.Sprint(err) != said {
				said = fmt.Sprint(err)
				c.Report(DNSOutcome{err, ErrNoHostsFile})
			}
		}
	})
	return d
}

func (d *ruleDNS) SetDomains(domains []string) {
	var plain []string
	for _, domain := range domains {
		plain = append(plain, strings.ToLower(strings.TrimSuffix(domain, ".")))
	}
	d.domains.Store(&plain)
	wake.Up(d.changed)
}

func (*ruleDNS) RefreshHosts() {}

func (d *ruleDNS) Close() { d.stop() }

// resolverDir is where macOS keeps a file for each rule, in the format of resolver(5).
const resolverDir = "/etc/resolver"

// resolverFiles is the ruleStore in such a directory.
type resolverFiles string

func (dir resolverFiles) names() (names []string, err error) {
	files, err := os.ReadDir(string(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names, err
}

func (dir resolverFiles) add(r dnsRule) error {
	if err := makePublicDir(string(dir)); err != nil {
		return err
	}
	text := fmt.Appendf(nil, "# EdgeVPN keeps this file for as long as its daemon runs.\ndomain %s\nnameserver %s\nport %d\n", r.domain, r.server.Addr(), r.server.Port())
	return replaceFile(filepath.Join(string(dir), r.name()), text, 0o644)
}

func (dir resolverFiles) remove(name string) error {
	return os.Remove(filepath.Join(string(dir), name))
}

// reload does nothing, since macOS watches the directory.
func (resolverFiles) reload() {}
