package api

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/vpn"
)

func (s *Server) prometheusHandler() handler {
	registry := prometheus.NewRegistry()
	liveHeap := collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes$`)}
	registry.MustRegister(
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(liveHeap)),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		statusCollector{s},
	)
	serve := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return func(w http.ResponseWriter, r *http.Request) error {
		serve.ServeHTTP(w, r)
		return nil
	}
}

// statusCollector turns the node's status into metrics at each scrape. Every
// label's values are constants of the program, never a peer's name or text, so
// the number of series does not grow with the network.
type statusCollector struct{ server *Server }

// Describe announces nothing: which counters exist depends on what the node runs.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	status, m := c.server.Status(), samples(out)
	m.add("info", "The node's version and ownership mode.", 1, prometheus.Labels{"version": status.Self.Version, "ownership": status.Ownership})
	m.add("ledger_entries", "Undeleted entries in the ledger.", float64(status.Ledger.Entries), nil)
	m.addPeers(status.Peers)
	m.addCounters(status.Counters)

	byCode := map[string]int{}
	for _, warning := range status.Warnings {
		byCode[warning.Code]++
	}
	for code, count := range byCode {
		m.add("warnings", "Warnings that status shows now.", float64(count), prometheus.Labels{"code": code})
	}
	if tunnel := c.server.tunnel; tunnel != nil {
		received, sent := tunnel.Traffic()
		for direction, volume := range map[string]vpn.Volume{"in": received, "out": sent} {
			labels := prometheus.Labels{"direction": direction}
			m.add("tunnel_bytes_total", "Bytes of IP packets through the tunnel.", float64(volume.Bytes), labels)
			m.add("tunnel_packets_total", "IP packets through the tunnel.", float64(volume.Packets), labels)
		}
	}
}

type samples chan<- prometheus.Metric

// add sends one sample: of a counter if its name ends in _total, else of a gauge.
func (m samples) add(name, help string, value float64, labels prometheus.Labels) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	m <- prometheus.MustNewConstMetric(prometheus.NewDesc("edgevpn_"+name, help, nil, labels), kind, value)
}

func (m samples) addPeers(peers []types.Peer) {
	const offline = "offline"
	byPath := map[string]int{offline: 0}
	for _, path := range []vpn.Path{vpn.PathDirect, vpn.PathRelay, vpn.PathStream, vpn.PathIdle} {
		byPath[path.String()] = 0
	}
	for _, p := range peers {
		if p.Live && p.State != types.MemberStopped {
			byPath[p.Path]++
		} else {
			byPath[offline]++
		}
	}
	for path, count := range byPath {
		m.add("peers", "Other members, by the path to them.", float64(count), prometheus.Labels{"path": path})
	}
}

// addCounters sends each counter of status. Those that differ only in a reason make one metric.
func (m samples) addCounters(counters map[string]uint64) {
	families := []struct{ prefix, name, help string }{
		{"tunnel_drop_", "tunnel_drops_total", "Packets and datagrams that the tunnel dropped."},
		{"ledger_refused_", "ledger_refusals_total", "Entries that the ledger refused."},
		{"ledger_observed_", "ledger_observed_total", "Entries taken under observe that enforce would refuse."},
		{"ledger_ignored_", "ledger_ignored_total", "Entries that brought nothing new."},
	}
	for counter, value := range counters {
		name, help, labels := counter+"_total", "The counter "+counter+" of status.", prometheus.Labels(nil)
		for _, family := range families {
			if reason, ok := strings.CutPrefix(counter, family.prefix); ok {
				name, help, labels = family.name, family.help, prometheus.Labels{"reason": reason}
			}
		}
		m.add(strings.ReplaceAll(name, "-", "_"), help, float64(value), labels)
	}
}
