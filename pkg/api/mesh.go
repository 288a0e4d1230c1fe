package api

import (
	"fmt"
	"net/http"

	"github.com/mudler/edgevpn/pkg/services"
)

// lendMesh turns the connection into one that carries services, files and exits for another process.
func (s *Server) lendMesh(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get("Upgrade") != services.ControlProtocol {
		w.Header().Set("Upgrade", services.ControlProtocol)
		return fail(http.StatusUpgradeRequired,
			fmt.Errorf("the daemon speaks %s here: run the same version of edgevpn as it does", services.ControlProtocol))
	}
	conn, _, err := http.NewResponseController(w).Hijack() // the client sends nothing more until it has the answer
	if err != nil {
		return err
	}
	// If the client has left, ServeControl finds out.
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", services.ControlProtocol)
	s.mesh.ServeControl(conn)
	return nil
}
