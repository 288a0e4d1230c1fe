package managed

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/mudler/edgevpn/internal/lab"
)

// sitePage has a browser report what came through a WebSocket and a stream of events.
const sitePage = `<script>
const socket = new WebSocket("wss://" + location.host + "/socket");
socket.onopen = () => socket.send("hello");
socket.onmessage = echo => new EventSource("/events").onmessage = event =>
  fetch("/report", {method: "POST", body: [isSecureContext, echo.data, event.data].join(" | ")});
</script>`

// webService listens on a host's loopback, and answers with who it is told is calling.
type webService struct{ reports, hungUp chan string }

func startWebService(h *lab.Host, address string) webService {
	s, mux := webService{make(chan string, 8), make(chan string, 8)}, http.NewServeMux()
	who := func(r *http.Request) string {
		return fmt.Sprintf("name=%s chosen=%s user=%s tags=%s", r.Header.Get("Edgevpn-Name"), r.Header.Get("Edgevpn-Chosen-Name"),
			r.Header.Get("Edgevpn-User"), r.Header.Get("Edgevpn-Tags"))
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%s id=%s from=%s://%s at %s", who(r), r.Header.Get("Edgevpn-Id"), r.Header.Get("X-Forwarded-Proto"), r.Header.Get("X-Forwarded-For"), address)
	})
	mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, sitePage) })
	mux.HandleFunc("/report", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.reports <- string(body)
	})
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		s.hungUp <- r.Header.Get("Edgevpn-Chosen-Name")
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if c, err := new(websocket.Upgrader).Upgrade(w, r, nil); err == nil { // which checks the origin against Host
			defer c.Close()
			kind, message, _ := c.ReadMessage()
			_ = c.WriteMessage(kind, fmt.Appendf(message, " %s", who(r)))
			_, _, _ = c.ReadMessage()
		}
	})
	listener, server := h.Listen("tcp", address), http.Server{Handler: mux, ReadHeaderTimeout: lab.Patience}
	go func() { _ = server.Serve(listener) }() // until the test closes the listener
	return s
}

func receive(t *testing.T, what string, c <-chan string) string {
	t.Helper()
	select {
	case got := <-c:
		return got
	case <-time.After(2 * lab.Patience):
		t.Fatal("waited in vain for " + what)
		return ""
	}
}

// siteClient is curl with the network's root, and no other.
type siteClient struct {
	*world
	root string
}

func (w *world) siteClient() siteClient {
	return siteClient{w, w.admin.Host.WriteFile("root.pem", w.admin.CLI("ca")+"\n")}
}

func (c siteClient) try(from *lab.Host, args ...string) lab.Result {
	return from.Try("curl", append([]string{"-sS", "--connect-timeout", "1", "--cacert", c.root}, args...)...)
}

// want repeats a request until the answer holds text, since names and rules reach each host in their own time.
func (c siteClient) want(from *lab.Host, text string, args ...string) {
	c.t.Helper()
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(pingInterval) {
		if got := c.try(from, args...); got.OK() && strings.Contains(got.Stdout, text) {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("%s: curl %v: want %q, got %v", from.Name, args, text, got)
		}
	}
}

func (c siteClient) wantNoConnection(from *lab.Host, args ...string) {
	c.t.Helper()
	const cannotConnect, timedOut = 7, 28
	if got := c.try(from, args...); got.Code != cannotConnect && got.Code != timedOut {
		c.t.Errorf("%s: curl %v: %v", from.Name, args, got)
	}
}

// serve returns the site's URL and the command's notes, once the node has heard that it may have the name.
func (w *world) serve(d *lab.Daemon, args ...string) (site *url.URL, notes string) {
	w.t.Helper()
	var got lab.Result
	for deadline := time.Now().Add(lab.Patience); ; time.Sleep(pingInterval) {
		if got = d.Try(append([]string{"serve"}, args...)...); got.OK() || time.Now().After(deadline) {
			break
		}
	}
	site, err := url.Parse(strings.TrimSpace(got.Stdout))
	if err != nil || site.Scheme != "https" {
		w.t.Fatalf("serve %v: %v", args, got)
	}
	return site, got.Stderr
}

const sitePolicy = `
grants: {names: {wiki: web}, gateways: {admin: [phones]}}
rules:
  - {from: [admin, tag:phones%s], to: web, ports: 443/tcp}
  - {from: any, to: any, protocol: icmp}
`

func TestASiteIsServedToThoseWhomTheRulesAllow(t *testing.T) {
	w := newWorld(t)
	w.Require("curl", "chromium", "certutil")
	web, lan := w.daemon("web", w.invite()), w.LAN()
	web.Host.Attach(lan)
	laptop := w.daemon("laptop", w.invite("--tag", "staff", "--user", "user1@example.com"))
	w.join(web, laptop)
	w.Wait("web to ask for its name to be confirmed", lab.Patience, func() bool { return strings.Contains(web.Try("serve", "3000").Stderr, "members add") })
	w.confirm(web)
	guest := w.daemon("partner", w.invite("--guest", "--tag", "partner", "--via", w.admin.ID())).Start()
	w.apply(w.admin, fmt.Sprintf(sitePolicy, ", tag:staff, tag:partner"), web, laptop)
	service, curl := startWebService(web.Host, "127.0.0.1:3000"), w.siteClient()
	own, notes := w.serve(web, "3000")
	wiki, wikiNotes := w.serve(web, "--name", "wiki", "3001")
	if !strings.HasPrefix(own.Host, "web.") || !strings.HasPrefix(wiki.Host, "wiki.") || own.Port() != "" || strings.Contains(notes, "loopback") {
		t.Fatalf("got %v and %v, with the notes %q", own, wiki, notes)
	}

	wantText(t, wikiNotes, "localhost:3001", "connection refused")
	curl.want(laptop.Host, "connection refused\n502", "-w", "%{http_code}", wiki.String())
	startWebService(web.Host, "[::1]:3001")
	curl.want(laptop.Host, "at [::1]:3001", wiki.String())

	// No admin has confirmed the laptop's name.
	who := "name= chosen=laptop user=user1@example.com tags=staff"
	curl.want(laptop.Host, who+" id="+laptop.ID()+" from=https://"+laptop.IPv4().String(), "-4", "--http2", "-H", "Edgevpn-Name: admin", own.String())
	curl.want(laptop.Host, who+" id="+laptop.ID()+" from=https://"+laptop.IPv6().String(), "-6", "--http1.1", "-H", "Edgevpn-Name: admin", own.String())
	curl.want(w.admin.Host, "name=admin ", own.String())
	curl.want(web.Host, "name=web ", own.String())
	curl.want(guest.Host, "id="+guest.ID(), wiki.String())
	phone := w.host("phone")
	phone.WGQuick(w.admin.CLI("device", "add", "phone"))
	curl.want(phone, "chosen=phone user= tags=phones", wiki.String())

	neighbour := w.Host("neighbour", lan)
	serveEcho(web.Host, ":444")
	wantOpen(t, w.Lab, neighbour, at(web.Host.IPv4(), 444))
	wantOpen(t, w.Lab, neighbour, at(web.Host.IPv6(), 444))
	neighbour.Run("ip", "route", "add", web.IPv4().String(), "via", web.Host.IPv4().String())
	for _, address := range []string{at(web.Host.IPv4(), 443), at(web.Host.IPv6(), 443), at(web.IPv4(), 443)} {
		curl.wantNoConnection(neighbour, "--connect-to", "::"+address, own.String())
	}

	home := filepath.Join(laptop.Host.Dir, "home")
	laptop.Host.Run("sh", "-ec", `mkdir -p "$1"; certutil -d "sql:$1" -N --empty-password; certutil -d "sql:$1" -A -n edgevpn -t C,, -i "$2"`,
		"sh", filepath.Join(home, ".pki/nssdb"), w.admin.Host.WriteFile("browser.pem", w.admin.CLI("ca", "--browser")+"\n"))
	browser := laptop.Host.Spawn("env", "HOME="+home, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking",
		"--remote-debugging-port=0", "--user-data-dir="+filepath.Join(home, "profile"), own.String()+"page")
	if got, want := receive(t, "the browser's report", service.reports), "true | hello "+who+" | first"; got != want {
		t.Errorf("the browser reports %q, want %q", got, want)
	}

	// The browser's stream is still open.
	w.apply(w.admin, fmt.Sprintf(sitePolicy, ""), web)
	if got := receive(t, "the stream's end", service.hungUp); got != "laptop" {
		t.Errorf("%s has lost its stream", got)
	}
	browser.Kill()
	curl.wantNoConnection(laptop.Host, own.String())

	web.CLI("serve", "remove")
	web.Kill()
	web.Start()
	curl.want(w.admin.Host, "at [::1]:3001", wiki.String())
	if got := web.CLI("serve", "list"); strings.Contains(got, own.Host) || !strings.Contains(got, wiki.String()) {
		t.Errorf("the list after a crash:\n%s", got)
	}
}

func TestSitesAndForwardsBesideOtherServers(t *testing.T) {
	w := newWorld(t)
	w.Require("curl")
	ci := w.daemon("ci", w.invite(), "--userspace")
	w.join(ci)
	w.confirm(ci)
	curl := w.siteClient()

	// A userspace node has a port 443 of its own.
	serveEcho(ci.Host, ":443")
	service := startWebService(ci.Host, "127.0.0.1:3000")
	site, _ := w.serve(ci, "3000")
	curl.want(w.admin.Host, "name=admin ", "-4", site.String())
	curl.want(w.admin.Host, "name=admin ", "-6", site.String())
	stream := w.admin.Host.Command("curl", "-sN", "--cacert", curl.root, site.String()+"events")
	events, err := stream.StdoutPipe()
	if err != nil || site.Port() != "" || stream.Start() != nil {
		t.Fatalf("%v: %v", site, err)
	}
	if line, err := bufio.NewReader(events).ReadString('\n'); line != "data: first\n" {
		t.Errorf("the stream begins with %q, %v", line, err)
	}
	ci.CLI("serve", "remove", site.String())
	receive(t, "the stream's end", service.hungUp)
	_ = stream.Wait() // it was cut off

	// The admin's host has a web server, and a service that listens everywhere.
	webServer := w.admin.Host.Listen("tcp4", "0.0.0.0:443")
	startWebService(w.admin.Host, ":3000")
	wantFailure(t, w.admin.Try("serve", "--port", "443", "3000"), "another program listens on port 443")
	site, notes := w.serve(w.admin, "3000")
	wantText(t, notes, "so this site has port 8443", "beyond loopback")
	viaProxy := []string{"--proxy", "socks5h://127.0.0.1:1080", site.String()}
	curl.want(ci.Host, "name=ci ", viaProxy...)

	ci.CLI("service-add", "--keep", "echo", "443")
	w.admin.CLI("service-connect", "--keep", "echo", "7000")
	wantFailure(t, w.admin.Try("service-connect", "--keep", "echo", "3000"), "cannot listen")
	wantOpen(t, w.Lab, w.admin.Host, "127.0.0.1:7000")

	// At the next boot the daemons start before the web server, and another program has the site's port for a while.
	w.admin.Stop()
	_ = webServer.Close()
	intruder := w.admin.Host.Listen("tcp", ":8443")
	w.admin.Start()
	ci.Restart()
	w.admin.Host.Listen("tcp4", "0.0.0.0:443")
	wantText(t, w.admin.WaitWarning("serve-failed", lab.Patience), "another program listens on port 8443")
	_ = intruder.Close()
	curl.want(ci.Host, "name=ci ", viaProxy...)
	flow := wantOpen(t, w.Lab, w.admin.Host, "127.0.0.1:7000")
	wantText(t, ci.CLI("service-list", "--json"), `"kind": "offer"`, `"address": "127.0.0.1:443"`)
	w.admin.CLI("service-remove", "echo")
	if echoes(flow, lab.Patience) {
		t.Error("a connection outlasts its forward")
	}
	wantShut(t, w.admin.Host, "127.0.0.1:7000")
}
