package discovery_test

import (
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/mudler/edgevpn/internal/lab"
)

// grant is a change that a mock gateway has agreed to.
type grant struct {
	protocol           string
	internal, external int
	remove             bool
}

// servePMP grants another port than the one asked for, as RFC 6886 allows.
func servePMP(_ *testing.T, router *lab.Router, _ netip.Addr, grants chan<- grant) {
	conn, outside := router.ListenPacket("udp4", ":5351"), router.IPv4().AsSlice()
	go func() {
		for request := make([]byte, 12); ; {
			_, from, err := conn.ReadFrom(request)
			if err != nil {
				return
			}
			answer := []byte{0, 128 + request[1], 0, 0, 0, 0, 0, 1}
			if request[1] == 0 {
				answer = append(answer, outside...)
			} else {
				internal := binary.BigEndian.Uint16(request[4:])
				answer = binary.BigEndian.AppendUint16(append(answer, request[4:6]...), internal+1000)
				answer = append(answer, request[8:]...)
				grants <- grant{[]string{1: "udp", 2: "tcp"}[request[1]], int(internal), int(internal + 1000), binary.BigEndian.Uint32(request[8:]) == 0}
			}
			_, _ = conn.WriteTo(answer, from)
		}
	}()
}

// serveUPnP is a gateway that takes only permanent mappings, as many old ones do.
func serveUPnP(t *testing.T, router *lab.Router, inside netip.Addr, grants chan<- grant) {
	const service = "urn:schemas-upnp-org:service:WANIPConnection:1"
	var search *net.UDPConn
	if err := router.Do(func() error {
		lan, err := net.InterfaceByName("eth0")
		if err == nil {
			search, err = net.ListenMulticastUDP("udp4", lan, &net.UDPAddr{IP: net.IPv4(239, 255, 255, 250), Port: 1900})
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = search.Close() })
	go func() {
		for request := make([]byte, 1500); ; {
			_, from, err := search.ReadFrom(request)
			if err != nil {
				return
			}
			_, _ = search.WriteTo(fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nST: upnp:rootdevice\r\nUSN: uuid:1\r\nLOCATION: http://%s/\r\n\r\n", inside), from)
		}
	}()

	outside, listener := router.IPv4(), router.Listen("tcp4", ":80")
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the listener
		if r.Method == http.MethodGet {
			fmt.Fprintf(w, `<root xmlns="urn:schemas-upnp-org:device-1-0"><device><serviceList><service>
				<serviceType>%s</serviceType><controlURL>/control</controlURL></service></serviceList></device></root>`, service)
			return
		}
		var envelope struct {
			Body struct {
				Call struct {
					XMLName                                            xml.Name
					NewProtocol                                        string
					NewInternalPort, NewExternalPort, NewLeaseDuration int
				} `xml:",any"`
			}
		}
		_ = xml.NewDecoder(r.Body).Decode(&envelope)
		call, body := envelope.Body.Call, fmt.Sprintf("<Response><NewExternalIPAddress>%s</NewExternalIPAddress></Response>", outside)
		if call.NewLeaseDuration > 0 {
			w.WriteHeader(http.StatusInternalServerError)
			body = "<s:Fault><detail><UPnPError><errorCode>725</errorCode></UPnPError></detail></s:Fault>"
		} else if call.NewProtocol != "" {
			grants <- grant{strings.ToLower(call.NewProtocol), call.NewInternalPort, call.NewExternalPort, call.XMLName.Local == "DeletePortMapping"}
		}
		fmt.Fprintf(w, `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>%s</s:Body></s:Envelope>`, body)
	}))
}

func TestPortMapping(t *testing.T) {
	for method, serve := range map[string]func(*testing.T, *lab.Router, netip.Addr, chan<- grant){"NAT-PMP": servePMP, "UPnP": serveUPnP} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t)
			router := l.NAT(l.Internet(), lab.Symmetric, lab.Subnet("192.168.7.0/24"))
			host, grants := l.Host("m", router.LAN), make(chan grant, 64)
			serve(t, router, netip.MustParseAddr("192.168.7.1"), grants)
			next := func(protocol string, remove bool) (g grant) {
				t.Helper()
				for g.protocol != protocol || g.remove != remove {
					select {
					case g = <-grants:
					case <-time.After(lab.Patience):
						t.Fatalf("the router was not asked about %s (remove: %v)", protocol, remove)
					}
				}
				return g
			}

			m := host.Start()
			g := next("udp", false)
			router.Forward(g.external, host, g.internal)
			next("tcp", false)
			mapped := fmt.Sprintf("/ip4/%s/udp/%d/quic-v1/p2p/%s", router.IPv4(), g.external, m.ID())
			m.WaitFor("the mapped address", lab.Patience, func(s lab.Status) bool { return s.Self.Listen[0] == mapped })

			hostA, _ := home(l, "a", lab.Symmetric)
			a := hostA.Start(bootstrapFlag+mapped, "--natmap=false")
			pingAll(lab.Patience, a, m)
			a.WaitPath(m, "direct", lab.Patience)
			if got := netcheck(t, m); got.Mapping != method || int(got.Mapped.Port()) != g.external || !got.Reachable {
				t.Errorf("netcheck: %+v", got)
			}
			m.Stop()
			next("udp", true)
			next("tcp", true)
		})
	}
}
