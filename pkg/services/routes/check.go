package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/trust"
)

// offerPatience is how long an offer that was made a moment ago may take to arrive.
const offerPatience = 3 * time.Second

// CheckMembers fails unless exit, if it is not "", stands for a member that offers an exit, and each of routers is a member.
func (s *Service) CheckMembers(ctx context.Context, exit string, routers []string) error {
	ctx, cancel := context.WithTimeout(ctx, offerPatience)
	defer cancel()
	for {
		if err := s.checkMembers(exit, routers); err == nil || !wake.Sleep(ctx, offerPatience/30) {
			return err
		}
	}
}

func (s *Service) checkMembers(exit string, routers []string) error {
	for _, name := range routers {
		if _, err := s.findOther("accept-routes-from", name); err != nil {
			return err
		}
	}
	entries, err := s.parseExits(exit)
	for _, entry := range entries {
		failure := s.checkExit(entry)
		if failure == nil { // the others get a warning
			return nil
		}
		err = cmp.Or(err, failure)
	}
	return err
}

func (s *Service) checkExit(entry exitEntry) error {
	onOffer := func(fits func(peer.ID) bool) bool {
		return slices.ContainsFunc(s.Status().Exits, func(e Exit) bool { return e.State != types.RouteOffered && fits(peer.ID(e.ID)) })
	}
	if entry.isGroup() {
		if onOffer(func(id peer.ID) bool { return s.inGroup(entry, id) }) {
			return nil
		}
		return errors.New(s.emptyGroup(entry))
	}
	named, err := s.findOther("exit-node", entry.word)
	if err != nil || onOffer(func(id peer.ID) bool { return id == named }) {
		return err
	}
	return fmt.Errorf("%.64q is offline, or offers this node no exit: run `edgevpn set --advertise-exit` there, or choose one that `edgevpn status` lists", entry.word)
}

func (s *Service) findOther(flag, name string) (peer.ID, error) {
	id, err := s.node.FindMember(name)
	switch {
	case errors.Is(err, trust.ErrNoSuchName):
		return id, fmt.Errorf("no live member is called %.64q: give --%s one that `edgevpn status` lists, or '' for none", name, flag)
	case err == nil && id == s.node.ID():
		return id, fmt.Errorf("%.64q is this node: give --%s another member", name, flag)
	}
	return id, err
}
