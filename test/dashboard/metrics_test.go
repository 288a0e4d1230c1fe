package dashboard_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/mudler/edgevpn/internal/lab"
)

func TestMetrics(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	lan := l.LAN()
	a, b := l.Host("a", lan).Start("--api"), l.Host("unmistakable", lan).Start("--ownership", "observe")
	a.Host.WaitPing(b.IPv4(), lab.Patience)
	a.Host.Copy(b.Host, b.IPv4(), 1<<20)
	a.WaitPath(b, "direct", lab.Patience)
	a.Host.Ping(a.IPv4().Next().Next()) // whoever has that, it is not both of them
	a.Host.Ping(a.IPv4().Prev())
	a.Try("ledger", "delete", "machines", b.IPv4().String())
	a.WaitFor("a warning of the other mode", lab.Patience, func(s lab.Status) bool { return len(s.Warnings) > 0 })

	metrics := a.Host.Run("curl", "-fsS", origin+"/metrics") + "\n"
	for series, least := range map[string]float64{
		`edgevpn_tunnel_bytes_total{direction="out"}`:   1 << 20,
		`edgevpn_tunnel_bytes_total{direction="in"}`:    1,
		`edgevpn_tunnel_drops_total{reason="no_route"}`: 1,
		`edgevpn_peers{path="direct"}`:                  1,
		`edgevpn_ledger_sync_rounds_total`:              1,
		`edgevpn_ledger_reaped_total`:                   0,
	} {
		_, rest, _ := strings.Cut(metrics, "\n"+series+" ")
		text, _, _ := strings.Cut(rest, "\n")
		if value, err := strconv.ParseFloat(text, 64); err != nil || value < least {
			t.Errorf("%s is %q, want at least %v", series, text, least)
		}
	}
	if !strings.Contains(metrics, `edgevpn_warnings{code="ownership-mismatch"} 1`+"\n") {
		t.Errorf("want the warning once; status has %v", a.Status().Warnings)
	}
	if strings.Contains(metrics, b.ID()) || strings.Contains(metrics, "unmistakable") {
		t.Error("a label names a peer, so the series grow with the network")
	}
	if problems, err := promlint.New(strings.NewReader(metrics)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("Prometheus's linter says: %v %v", problems, err)
	}
	rules, err := os.ReadFile("../../deploy/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range regexp.MustCompile(`edgevpn_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(metrics, "# TYPE "+name+" ") {
			t.Errorf("the alert rules use %s, which is not served", name)
		}
	}
}

func TestLogsAndBugreportHoldNoSecret(t *testing.T) {
	t.Parallel()
	const secret = "0123456789abcdef"
	l := lab.New(t)
	a := l.Host("a", l.LAN()).Start("--token", l.Token(), "--api", "--api-token", secret, "--log-format", "json", "--log-level", "debug")
	a.CLI("ledger", "put", "config", "password", "the user's own")
	report := a.CLI("bugreport")
	if !json.Valid([]byte(report)) || !strings.Contains(report, a.ID()) {
		t.Errorf("the report is not about the node:\n%s", report)
	}
	a.Stop()
	for line := range strings.Lines(a.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("a log line is not JSON: %s", line)
		}
	}
	config := a.Host.Run("sh", "-c", `echo "$0" | base64 -d`, l.Token())
	keys := regexp.MustCompile(`\w{32,}`).FindAllString(config, -1)
	if len(keys) == 0 {
		t.Fatalf("the token holds no key")
	}
	for _, hidden := range append(keys, l.Token(), secret, "the user's own") {
		if strings.Contains(report+a.Log(), hidden) {
			t.Errorf("the report or the log holds %q", hidden)
		}
	}
}
