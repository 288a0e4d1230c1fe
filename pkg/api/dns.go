package api

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/internal/wake"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/services/dns"
)

// dnsName returns the whole name of a live member with a tunnel, or "".
func (s *Server) dnsName(id peer.ID) string {
	if label := s.names.Directory().HostName(id); label != "" {
		return label + "." + protocol.Domain
	}
	return ""
}

func (s *Server) publishedNames() []types.DNSName {
	names := []types.DNSName{}
	for _, n := range s.names.Directory().Names {
		names = append(names, types.DNSName{Regex: n.Name, Records: n.Records, PeerID: n.Owner})
	}
	return names
}

func (s *Server) publishName(w http.ResponseWriter, r *http.Request) error {
	name, err := decode[types.DNSName](r)
	if err != nil {
		return err
	}
	return acceptName(w, s.names.Publish(name.Regex, name.Records))
}

func (s *Server) withdrawName(w http.ResponseWriter, r *http.Request) error {
	return acceptName(w, s.names.Withdraw(r.PathValue("name")))
}

func acceptName(w http.ResponseWriter, err error) error {
	switch {
	case errors.Is(err, dns.ErrInvalid):
		return fail(http.StatusBadRequest, err)
	case errors.Is(err, dns.ErrNotPublished):
		return fail(http.StatusNotFound, err)
	}
	return accept(w, err)
}

// followDirectory sends the directory now and after each change. A client that
// is slow misses all but the latest.
func (s *Server) followDirectory(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-ndjson")
	lines, control := json.NewEncoder(w), http.NewResponseController(w)
	for r.Context().Err() == nil {
		changed := s.names.Changed()
		if lines.Encode(s.names.Directory()) != nil || control.Flush() != nil {
			break // the client has left
		}
		wake.Wait(r.Context(), changed)
	}
	return nil
}
