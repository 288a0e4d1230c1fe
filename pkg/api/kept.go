package api

import (
	"errors"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services"
)

var (
	errNoSites    = errors.New("this node has no address to serve on: start one that runs the VPN")
	errNoForwards = errors.New("this node ends with its command, and keeps nothing: start a daemon")
)

// keptRoutes are for the sites and forwards that the daemon keeps. Whoever adds one has the daemon
// dial and listen with its own rights, and the lists tell what runs on the host.
func (s *Server) keptRoutes() []route {
	return []route{
		{pattern: "GET /api/sites", handle: s.listSites, controlOnly: true},
		{pattern: "POST /api/sites", handle: s.addSite, controlOnly: true},
		{pattern: "DELETE /api/sites", handle: s.removeSite, controlOnly: true},
		{pattern: "GET /api/forwards", handle: s.listForwards, controlOnly: true},
		{pattern: "POST /api/forwards", handle: s.addForward, controlOnly: true},
		{pattern: "DELETE /api/forwards/{name}", handle: s.removeForward, controlOnly: true},
	}
}

// replyOrRefuse answers with v, or with the status that fits err.
func replyOrRefuse[T any](w http.ResponseWriter, v T, err error) error {
	switch code := services.CodeOf(err); {
	case err == nil:
		return reply(w, v)
	case code == protocol.RefusedInvalid:
		return fail(http.StatusBadRequest, err)
	case code == protocol.RefusedMissing:
		return fail(http.StatusNotFound, err)
	}
	return refused(err)
}

func (s *Server) listSites(w http.ResponseWriter, r *http.Request) error {
	if s.sites == nil {
		return reply(w, []types.SiteStatus{})
	}
	return reply(w, orEmpty(s.sites.List(r.Context())))
}

func (s *Server) addSite(w http.ResponseWriter, r *http.Request) error {
	site, err := decode[types.Site](r)
	if err != nil {
		return err
	} else if s.sites == nil {
		return refused(errNoSites)
	}
	status, err := s.sites.Add(r.Context(), site)
	return replyOrRefuse(w, status, err)
}

func (s *Server) removeSite(w http.ResponseWriter, r *http.Request) error {
	if s.sites == nil {
		return refused(errNoSites)
	}
	return replyOrRefuse(w, types.Accepted{State: "Announcing"}, s.sites.Remove(r.URL.Query().Get("name")))
}

func (s *Server) listForwards(w http.ResponseWriter, r *http.Request) error {
	if s.forwards == nil {
		return reply(w, []types.ForwardStatus{})
	}
	return reply(w, orEmpty(s.forwards.List(r.Context())))
}

func (s *Server) addForward(w http.ResponseWriter, r *http.Request) error {
	f, err := decode[types.Forward](r)
	if err != nil {
		return err
	} else if s.forwards == nil {
		return refused(errNoForwards)
	}
	status, err := s.forwards.Add(r.Context(), f)
	return replyOrRefuse(w, status, err)
}

func (s *Server) removeForward(w http.ResponseWriter, r *http.Request) error {
	if s.forwards == nil {
		return refused(errNoForwards)
	}
	return replyOrRefuse(w, types.Accepted{State: "Announcing"}, s.forwards.Remove(r.PathValue("name"), r.URL.Query().Get("address")))
}
