# Example Prometheus rules, for a scrape job named edgevpn.
groups:
  - name: edgevpn
    rules:
      - alert: EdgeVPNDown
        expr: up{job="edgevpn"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: EdgeVPNAlone
        expr: sum without (path) (edgevpn_peers{path!="offline"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees no live member; run edgevpn netcheck there"
      - alert: EdgeVPNWarning
        expr: edgevpn_warnings > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} warns of {{ $labels.code }}; edgevpn status says what to do"
      - alert: EdgeVPNSlowPath
        expr: edgevpn_peers{path="stream"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches some members without UDP"
      - alert: EdgeVPNRefusingWrites
        expr: rate(edgevpn_ledger_refusals_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing writes ({{ $labels.reason }}); the dashboard's ledger view says whose"
      - alert: EdgeVPNDroppingPackets
        expr: rate(edgevpn_tunnel_drops_total[5m]) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops over 100 packets a second ({{ $labels.reason }})"
