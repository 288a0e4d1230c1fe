package public

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/node"
	"github.com/mudler/edgevpn/pkg/services/zones"
)

const (
	// propagationTimeout lets a secondary fetch the zone, which in a new one it does every 5 minutes.
	propagationTimeout = 6 * time.Minute
	questionTimeout    = 2 * time.Second
	maxServers         = 16
	// maxUnanswered is after how many questions in a row a server counts as out of this node's reach.
	maxUnanswered = 3
)

// zoneOf returns the zone that has a name, if this node may write it.
func (s *Service) zoneOf(name string) (string, error) {
	var found types.Zone
	for _, z := range s.zones.List() {
		if z.Inside == "" && dns.IsSubDomain(z.Name+".", name+".") && len(z.Name) > len(found.Name) {
			found = z
		}
	}
	if self := types.PeerID(s.node.ID()); found.Name == "" {
		return "", fmt.Errorf("%s is in none of the network's zones: make one with `edgevpn zone create`, and delegate the domain to it", name)
	} else if found.Owner != self && !slices.Contains(found.Writers, self) {
		return "", fmt.Errorf("this node is no writer of %s: its owner can run `edgevpn zone writer add %[1]s %s`", found.Name, s.node.ID())
	}
	return found.Name, nil
}

func (p proof) record() types.Selection {
	return types.Selection{Name: p.Name, Type: "TXT", Data: []string{p.Text}, TTL: new(uint32(10))}
}

// publish puts a proof in its zone, and waits until the zone's servers have it.
func (s *Service) publish(ctx context.Context, p proof) error {
	if err := s.remember(p); err != nil {
		return err
	} else if _, err := s.zones.Add(p.Zone, p.record()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, propagationTimeout)
	defer cancel()
	_ = node.PartsOf(s.node).Ledger.Flush(ctx) // if that fails, the authority will say so
	for _, server := range s.servers(ctx, p.Zone) {
		awaitProof(ctx, net.JoinHostPort(server, "53"), p.Name, p.Text)
	}
	return nil
}

func (s *Service) remember(p proof) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changeLocked(func(next *stored) { next.Proof = p })
}

// withdraw takes the stored proof, if there is one, out of its zone.
func (s *Service) withdraw() {
	s.mu.Lock()
	p := s.stored.Proof
	s.mu.Unlock()
	if p == (proof{}) {
		return
	}
	err := s.zones.Remove(p.Zone, p.record())
	if err != nil && !errors.Is(err, zones.ErrNotFound) {
		s.log.Warn("cannot remove the answer to an ACME challenge", zap.String("name", p.Name), zap.Error(err))
		if !errors.Is(err, zones.ErrDenied) {
			return // to try again
		}
	}
	_ = s.remember(proof{}) // or else the next call finds nothing to remove
}

// servers returns the addresses of a zone's name servers: from the zone, or else from the host's resolver.
func (s *Service) servers(ctx context.Context, zone string) (addresses []string) {
	names, _ := s.zones.Records(zone, types.Selection{Name: "@", Type: "NS"})
	for _, ns := range names[:min(len(names), maxServers)] {
		if dns.IsSubDomain(zone+".", ns.Data) {
			records, _ := s.zones.Records(zone, types.Selection{Name: ns.Data})
			for _, r := range records {
				if r.Type == "A" || r.Type == "AAAA" {
					addresses = append(addresses, r.Data)
				}
			}
		} else if !dns.IsSubDomain("internal.", ns.Data) { // no authority asks those
			found, _ := net.DefaultResolver.LookupHost(ctx, ns.Data)
			addresses = append(addresses, found...)
		}
	}
	return addresses[:min(len(addresses), maxServers)]
}

// awaitProof waits for as long as a server answers for the zone, and does so without the proof.
// One that this node cannot reach may still be within the authority's reach.
func awaitProof(ctx context.Context, server, name, want string) {
	question := new(dns.Msg).SetQuestion(name, dns.TypeTXT).SetEdns0(dns.DefaultMsgSize, false)
	question.RecursionDesired = false
	isProof := func(rr dns.RR) bool {
		text, isText := rr.(*dns.TXT)
		return isText && slices.Contains(text.Txt, want)
	}
	for unanswered := 0; ; {
		answer, _, err := (&dns.Client{Timeout: questionTimeout}).ExchangeContext(ctx, question, server)
		switch {
		case err != nil:
			unanswered++
		case !answer.Authoritative || slices.ContainsFunc(answer.Answer, isProof):
			return
		default:
			unanswered = 0
		}
		if unanswered == maxUnanswered || !wake.Sleep(ctx, questionTimeout/4) {
			return
		}
	}
}
