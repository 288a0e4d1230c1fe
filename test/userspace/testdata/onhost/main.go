// Command onhost is a program with a kernel interface. It answers GET /?ADDRESS on
// port 80 with its caller's name, and with what comes of dialling that address.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/mudler/edgevpn"
	"github.com/mudler/edgevpn/pkg/config/token"
)

func main() {
	network, err := token.Parse([]byte(os.Getenv("EDGEVPNTOKEN")))
	if err != nil {
		log.Fatal(err)
	}
	d, err := edgevpn.Start(context.Background(), edgevpn.Config{Token: network, Name: "onhost", StateDir: "state"})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := d.Listen("tcp", ":80")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := d.WhoIs(r.RemoteAddr) // a stranger has no name
		conn, err := d.Dial(r.Context(), "tcp", r.URL.RawQuery)
		if err != nil {
			fmt.Fprint(w, err)
			return
		}
		defer conn.Close()
		fmt.Fprint(w, caller.Name, " reaches ", conn.RemoteAddr())
	})))
}
