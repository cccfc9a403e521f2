# Alerts for a Prometheus job named densa, which scrapes each node's /metrics.
groups:
  - name: densa
    rules:
      - alert: DensaDown
        expr: up{job="densa"} == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Densa at {{ $labels.instance }} does not answer."

      - alert: DensaCannotAssess
        expr: densa_problem{kind=~"ledger|disk|no_work|no_worker|model|backlog"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Densa at {{ $labels.instance }} cannot assess studies: {{ $labels.kind }}."

      - alert: DensaProblem
        expr: densa_problem{kind!~"ledger|disk|no_work|no_worker|model|backlog"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Densa at {{ $labels.instance }} has a problem: {{ $labels.kind }}."

      - alert: DensaDiskFilling
        expr: predict_linear(densa_disk_free_bytes[1d], 3 * 86400) < 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "The disk of Densa at {{ $labels.instance }} will be full within three days."

      - alert: DensaRefusesSenders
        expr: increase(densa_refusals_total[1h]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Densa at {{ $labels.instance }} keeps refusing: {{ $labels.kind }}."
