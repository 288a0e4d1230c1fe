package api

import (
	"errors"
	"net/http"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/services/certs/public"
)

func (s *Server) certificateRoutes() []route {
	return []route{
		{pattern: "GET /api/ca", handle: answer(func() types.Certificates { return s.certs.Status() })},
		{pattern: "POST /api/ca/root", handle: s.needRoot},
		// These act as an admin, or agree to terms in the user's name.
		{pattern: "POST /api/ca/rotate", handle: s.rotateRoot, controlOnly: true},
		{pattern: "POST /api/ca/acme", handle: s.addACMEName, controlOnly: true},
		{pattern: "DELETE /api/ca/acme/{name}", handle: s.removeACMEName, controlOnly: true},
	}
}

func (s *Server) needRoot(w http.ResponseWriter, r *http.Request) error {
	if err := s.certs.NeedRoot(r.Context()); err != nil {
		return refused(err)
	}
	return reply(w, s.certs.Status())
}

func (s *Server) rotateRoot(w http.ResponseWriter, _ *http.Request) error {
	if err := s.certs.Rotate(); err != nil {
		return refused(err)
	}
	return reply(w, s.certs.Status())
}

func (s *Server) addACMEName(w http.ResponseWriter, r *http.Request) error {
	wanted, err := decode[types.NewACMEName](r)
	if err != nil {
		return err
	}
	added, err := s.certs.Public.Add(r.Context(), wanted)
	if err != nil {
		return refused(err)
	}
	return reply(w, added)
}

func (s *Server) removeACMEName(w http.ResponseWriter, r *http.Request) error {
	err := s.certs.Public.Remove(r.PathValue("name"))
	if errors.Is(err, public.ErrNotFound) {
		return fail(http.StatusNotFound, err)
	}
	return accept(w, err)
}
