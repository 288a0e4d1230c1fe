package serve

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

func inDomain(label string) string { return label + "." + protocol.Domain }

// hostName returns the whole name that a site has now.
func (s *Service) hostName(r record) (string, error) {
	if !r.Plain {
		return s.certs.HostName(r.Name)
	}
	label := cmp.Or(r.Name, s.network.Names.Directory().HostName(s.node.ID()))
	if label == "" {
		return "", errors.New("this node has no name yet: try again in a moment")
	}
	return inDomain(label), nil
}

func (s *Service) nameLocked(one *site) (err error) {
	if one.host, err = s.hostName(one.record); err != nil {
		one.host = ""
		return err
	}
	published, err := s.publish(one.record)
	if published != one.Published {
		one.Published = published
		return s.replaceLocked(s.sites)
	}
	return err
}

// publish has a plain site's own name lead to this node, and returns what Published is to be.
// The names that come with certificates do so already.
func (s *Service) publish(r record) (published bool, err error) {
	directory, name := s.network.Names.Directory(), inDomain(r.Name)
	label, own := directory.HostName(s.node.ID()), s.network.Addresses()
	if !r.Plain || r.Name == "" || label == "" {
		return r.Published, nil
	}
	if addrs, _ := directory.Addresses(name); slices.ContainsFunc(addrs, func(a netip.Addr) bool { return slices.Contains(own, a) }) {
		return r.Published, nil
	}
	if !r.Published && slices.ContainsFunc(directory.Names, func(n dns.Name) bool { return n.Name == name }) {
		return false, fmt.Errorf("%s is published already, and leads elsewhere: choose another name, or withdraw it with `edgevpn dns remove`", name)
	}
	err = s.network.Names.Publish(name, dns.Records{"CNAME": inDomain(label) + "."})
	return r.Published || err == nil, err
}

// withdraw undoes publish.
func (s *Service) withdraw(r record) {
	if !r.Published {
		return
	}
	if err := s.network.Names.Withdraw(inDomain(r.Name)); err != nil && !errors.Is(err, dns.ErrNotPublished) {
		s.log.Warn("cannot withdraw a site's name: try `edgevpn dns remove`", zap.String("name", r.Name), zap.Error(err))
	}
}
