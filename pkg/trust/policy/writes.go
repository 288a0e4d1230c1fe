package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/blockchain/entry"
	"github.com/mudler/edgevpn/pkg/protocol"
)

// everyOther is the key of the grant for all that no other grant names.
const everyOther = "*"

// writeGrants reads who may write which buckets, and publish which names.
func (p *parser) writeGrants(buckets, publish *yaml.Node) {
	g := &p.policy.Grants
	if buckets != nil {
		g.Buckets, p.policy.Needs = map[string]Group{}, protocol.FormatTeams
	}
	p.pairs(buckets, func(key string, at, value *yaml.Node) {
		p.check(at, checkBucket(key))
		p.check(at, grantOnce(g.Buckets, key, p.group(value), key))
	})
	if publish != nil {
		g.Publish, p.policy.Needs = map[string]Group{}, protocol.FormatTeams
	}
	p.pairs(publish, func(key string, at, value *yaml.Node) {
		domain, err := p.publishedDomain(key)
		p.check(at, err)
		p.check(at, grantOnce(g.Publish, domain, p.group(value), key))
	})
}

func checkBucket(name string) error {
	switch prefix := strings.TrimSuffix(name, "*"); {
	case name == "" || len(name) > entry.MaxBucketSize:
		return fmt.Errorf("a bucket's name needs 1 to %d bytes", entry.MaxBucketSize)
	case strings.Contains(prefix, "*"):
		return fmt.Errorf("%q is no bucket: a * may only come last, as in \"app-*\"", name)
	case strings.EqualFold(name, protocol.DNSBucket):
		return errors.New("names are not in an open bucket: use grants.publish")
	case HasOwnRules(name):
		return fmt.Errorf("%q is no open bucket: use the grants for addresses, names, services, files, routes, exits or zones", name)
	}
	return nil
}

// HasOwnRules reports whether a bucket is one of the program's own, to which grants.buckets does not apply.
func HasOwnRules(bucket string) bool {
	return slices.Contains([]string{
		protocol.MachinesBucket, protocol.HealthcheckBucket, protocol.NodesBucket, protocol.NamesBucket, protocol.ServicesBucket,
		protocol.FilesBucket, protocol.UsersBucket, protocol.EgressBucket, protocol.RoutesBucket, protocol.DNSBucket,
		protocol.ZonesBucket, protocol.ZoneRecordsBucket, protocol.RosterBucket,
	}, bucket)
}

// publishedDomain reads a name as `edgevpn dns add` does. A wildcard stands for its domain.
func (p *parser) publishedDomain(word string) (string, error) {
	if isAny(word) {
		return everyOther, nil
	}
	domain, err := parseDomain(strings.TrimPrefix(word, "*."))
	if !strings.Contains(word, ".") && !slices.Contains(p.policy.Settings.Suffixes, domain) {
		domain += "." + protocol.Domain
	}
	return p.policy.inDomain(domain), err
}

// inDomain spells a name below any of the network's suffixes as one below protocol.Domain.
func (p *Policy) inDomain(name string) string {
	longest := ""
	for _, suffix := range append([]string{protocol.Domain}, p.Settings.Suffixes...) {
		if within(name, suffix) && len(suffix) > len(longest) {
			longest = suffix
		}
	}
	if longest == "" {
		return name
	}
	return strings.TrimSuffix(name, longest) + protocol.Domain
}

func within(name, domain string) bool { return name == domain || strings.HasSuffix(name, "."+domain) }

// MayWrite reports whether m may change a bucket that has no rules of its own. The
// grant with its name decides, or else the longest that fits. Without any, every member may.
func (g Grants) MayWrite(m Member, bucket string) bool {
	if len(g.Buckets) == 0 {
		return true
	} else if writers, granted := g.Buckets[bucket]; granted {
		return writers.Has(m)
	}
	for end := len(bucket); end >= 0; end-- {
		if writers, granted := g.Buckets[bucket[:end]+"*"]; granted {
			return writers.Has(m)
		}
	}
	return true
}

// MayPublish reports whether m may publish a name or a wildcard. The closest grant at or
// above it decides, and a wildcard also needs every grant below it.
func (p *Policy) MayPublish(m Member, key string) bool {
	if p.Grants.Publish == nil {
		return true
	}
	name, wildcard := strings.CutPrefix(key, "*.")
	name = p.inDomain(name)
	if wildcard {
		for domain, publishers := range p.Grants.Publish {
			if within(domain, name) && !publishers.Has(m) {
				return false
			}
		}
	}
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		if publishers, granted := p.Grants.Publish[name]; granted {
			return publishers.Has(m)
		}
		if label, inside := strings.CutSuffix(name, "."+protocol.Domain); inside && m.ID != "" && p.Grants.Owners[LedgerKey{protocol.NamesBucket, label}] == m.ID {
			return true
		}
	}
	return p.Grants.Publish[everyOther].Has(m)
}
