package config

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const somePeer = "/ip4/203.0.113.7/tcp/1/p2p/12D3KooWA4Xop1JaT3MHxwYMkCepYsv4iPVopMXwCz5iHYdBfeSB"

func TestNetworkSettings(t *testing.T) {
	t.Setenv("EDGEVPNBOOTSTRAPPEERS", "\ufeff\""+somePeer+",\r\n "+somePeer+" "+somePeer+"\",")
	t.Setenv("EDGEVPNDHTANNOUNCEMADDRS", "/dns/vpn.example.org/tcp/443/wss")
	t.Setenv("EDGEVPN_RELAY_SERVICE", "false")
	s, err := readArgs(t, "--port", " 443\r", "--relay-rate=1.5 Mbit/s", "--discovery-interval=90", "--libp2p-log-level=WARN")
	if n := s.Network; err != nil || len(n.Bootstrap) != 3 || len(n.Announce) != 1 || !n.NoRelay || n.Port != 443 || n.RelayRate != 1_500_000 || n.SearchInterval != 90*time.Second {
		t.Errorf("got %+v, %v", n, err)
	}
}

func TestBadNetworkSettingsNameTheFlagAndTheFix(t *testing.T) {
	for _, arg := range []string{
		"--blacklist=10.0.0.0/33", "--port=65536", "--port=-1", "--port=https",
		"--relay-rate=50", "--relay-rate=50MB", "--relay-rate=50MBps", "--relay-rate=1kbit",
		"--discovery-interval=0", "--discovery-interval=soon", "--libp2p-log-level=loud",
		"--listen-maddrs=0.0.0.0:443", "--listen-maddrs=/ip4/0.0.0.0/udp/1",
		"--listen-maddrs=/ip4/0.0.0.0/udp/1/quic-v1,/ip4/0.0.0.0/udp/2/quic-v1",
		"--announce-maddrs=/ip4/0.0.0.0/tcp/1", "--announce-maddrs=/ip4/203.0.113.7/tcp/0",
		"--discovery-bootstrap-peers=/ip4/203.0.113.7/tcp/1", "--discovery-bootstrap-peers=" + somePeer[:len(somePeer)-3],
		"--discovery-bootstrap-peers=" + strings.Replace(somePeer, "tcp", "udp", 1),
	} {
		flag, _, _ := strings.Cut(arg, "=")
		_, err := readArgs(t, arg)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, flag) || !strings.Contains(text, "give ") || strings.Contains(text, "\n") {
			t.Errorf("%s: %v", arg, err)
		}
	}
}
