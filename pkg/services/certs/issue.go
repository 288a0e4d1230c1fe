package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/mudler/edgevpn/pkg/node/link"
	"github.com/mudler/edgevpn/pkg/protocol"
)

const (
	// Lifetime is how long an intermediate is valid. It outlasts a month without admins, and nothing can end it sooner.
	Lifetime = 45 * day
	day      = 24 * time.Hour
	// maxSkew is how far the clocks of a member and an admin may differ. It is well within pki.Backdating.
	maxSkew = day

	exchangeTimeout = 10 * time.Second
	// A member may ask requestBurst times at once, and then once a second.
	requestBurst = 20
	maxCallers   = 4096
)

// answer serves one request of a member's.
func (s *Service) answer(stream network.Stream) {
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(exchangeTimeout))
	member := stream.Conn().RemotePeer()
	request, err := protocol.ReadFrame[protocol.CertificateRequest](stream, protocol.MaxCertificateFrame)
	if err != nil {
		return
	}
	s.callers.ContainsOrAdd(member, rate.NewLimiter(1, requestBurst))
	var answer protocol.CertificateAnswer
	if limiter, known := s.callers.Get(member); known && !limiter.Allow() {
		answer.Refusal = "it is asked too often: try again in a moment"
	} else if answer.Intermediate, err = s.issue(member, request); err != nil {
		answer.Refusal = err.Error()
	}
	_ = protocol.WriteFrame(stream, answer) // the member will ask again
}

// issue returns a member's intermediate, for the names that this node knows to be its.
func (s *Service) issue(member peer.ID, request protocol.CertificateRequest) ([]byte, error) {
	if !s.node.Trust().ZoneRights().IsMember(member) {
		return nil, errors.New("only full members get certificates")
	}
	v, err := s.makeRoot(false)
	if err != nil || request.PublicKey == nil {
		return nil, err
	}
	parsed, _ := x509.ParsePKIXPublicKey(request.PublicKey)
	to, isECDSA := parsed.(*ecdsa.PublicKey)
	now, names := s.now(), v.namesOf(member)
	switch {
	case !isECDSA || to == nil || to.Curve != elliptic.P256():
		return nil, errors.New("the key is not a P-256 one")
	case len(names) == 0:
		return nil, errors.New("it has yet to hear of a confirmed name for this node")
	case request.Time.Sub(now).Abs() > maxSkew:
		return nil, fmt.Errorf("its clock says %s, and this node's %s: set the one that is wrong", stamp(now), stamp(request.Time))
	}
	key, err := s.openKey(v.authority)
	if err != nil {
		return nil, err
	}
	until := now.Add(Lifetime)
	if m, _ := v.directory.Roster().Member(member); m.Until != 0 && time.UnixMilli(m.Until).Before(until) {
		until = time.UnixMilli(m.Until)
	}
	made, err := v.authority.root.Delegate(key, to, names, now, until)
	if err != nil {
		return nil, err
	}
	s.log.Debug("gave a member its intermediate certificate", zap.Stringer("id", member), zap.Strings("names", names), zap.Time("until", until))
	return made.Raw, nil
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 UTC") }

// ask is the member's side of issue.
func (s *Service) ask(ctx context.Context, admin peer.ID, request protocol.CertificateRequest) ([]byte, error) {
	if admin == s.node.ID() {
		return s.issue(admin, request)
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	stream, err := s.node.OpenStream(ctx, admin, protocol.CertificatesID)
	if errors.Is(err, link.ErrNotSupported) {
		return nil, errors.New("its release gives out no certificates: upgrade it")
	} else if err != nil {
		return nil, fmt.Errorf("it cannot be reached (%w)", err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	var answer protocol.CertificateAnswer
	if err = protocol.WriteFrame(stream, request); err == nil {
		answer, err = protocol.ReadFrame[protocol.CertificateAnswer](stream, protocol.MaxCertificateFrame)
	}
	if err != nil {
		return nil, fmt.Errorf("it does not answer (%w)", err)
	} else if answer.Refusal != "" {
		return nil, fmt.Errorf("%.300s", answer.Refusal)
	}
	return answer.Intermediate, nil
}
