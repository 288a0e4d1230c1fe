// Command wiki joins a managed network with the invite in EDGEVPNTOKEN, and no root.
// Members reach it at http://wiki.edgevpn.internal, and it knows who each of them is.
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
	invite, err := token.Parse([]byte(os.Getenv("EDGEVPNTOKEN")))
	if err != nil {
		log.Fatal(err)
	}
	d, err := edgevpn.Start(context.Background(), edgevpn.Config{Token: invite, Mode: edgevpn.Userspace, Name: "wiki", StateDir: "state"})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()
	listener, err := d.Listen("tcp", ":80")
	if err != nil {
		log.Print(err)
		return
	}
	log.Print(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := d.WhoIs(r.RemoteAddr)
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, "Hello, %s. Your tags are %v.\n", caller.Name, caller.Tags)
	})))
}
