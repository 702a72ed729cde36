# Example rules. A node that drains and is repaired raises no alert: only what needs a person does.
groups:
  - name: fairhour
    rules:
      - alert: FairhourUnreachable
        expr: up{job="fairhour"} == 0 or absent(up{job="fairhour"})
        for: 3m
        labels: { severity: page }
        annotations:
          summary: The portal gives no metrics. Running jobs go on, but nobody can submit one.

      - alert: FairhourCycleStalled
        expr: fairhour_cycle_age_seconds > 60
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No job starts on {{ $labels.cluster }}. Check beat and the cycle worker.

      - alert: FairhourCycleSlow
        expr: avg_over_time(fairhour_cycle_duration_seconds[10m]) > 5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Cycles of {{ $labels.cluster }} take longer than the 5 s between them.

      - alert: FairhourManyNodesOut
        expr: |
          sum by (cluster) (fairhour_nodes{state=~"down|quarantined"}) / sum by (cluster) (fairhour_nodes) > 0.2
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are down or quarantined."

      - alert: FairhourNodesNeedAPerson
        expr: fairhour_nodes{state=~"down|quarantined"} > 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "Nodes {{ $labels.state }} on {{ $labels.cluster }}: {{ $value }}."

      - alert: FairhourDrainCapReached
        expr: fairhour_sick_nodes_in_service > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Sick nodes that the drain cap keeps in service on {{ $labels.cluster }}: {{ $value }}."

      - alert: FairhourLeftPaused
        expr: fairhour_paused == 1
        for: 4h
        labels: { severity: ticket }
        annotations:
          summary: On {{ $labels.cluster }}, {{ $labels.what }} have been paused for 4 hours.

      # Some GPUs do idle while they are gathered for a large job.
      - alert: FairhourGpusIdleWhileJobsWait
        expr: |
          sum by (cluster) (fairhour_gpus{state="free"}) / sum by (cluster) (fairhour_gpus) > 0.25
            and on (cluster) fairhour_queued_gpus > 0
        for: 2h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.cluster }} is free while jobs wait. Read their reasons."

      - alert: FairhourForeignProcesses
        expr: fairhour_gpus{state="foreign"} > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "GPUs of {{ $labels.cluster }} in use by processes that no job started: {{ $value }}."
