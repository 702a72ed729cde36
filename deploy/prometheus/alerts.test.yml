# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a busy cluster that repairs a node by itself is quiet
    interval: 1m
    input_series:
      - { series: 'up{job="fairhour"}', values: 1x300 }
      - { series: 'fairhour_cycle_age_seconds{cluster="a"}', values: 4x300 }
      - { series: 'fairhour_cycle_duration_seconds{cluster="a"}', values: 1x290 20 1x9 }
      - { series: 'fairhour_nodes{cluster="a", state="ready"}', values: 3x300 }
      - { series: 'fairhour_nodes{cluster="a", state="repairing"}', values: 1x300 }
      - { series: 'fairhour_nodes{cluster="a", state="down"}', values: 0x300 }
      - { series: 'fairhour_sick_nodes_in_service{cluster="a"}', values: 0x300 }
      - { series: 'fairhour_paused{cluster="a", what="starts"}', values: 0x300 }
      - { series: 'fairhour_gpus{cluster="a", state="held"}', values: 16x300 }
      - { series: 'fairhour_gpus{cluster="a", state="free"}', values: 16x300 }
      - { series: 'fairhour_gpus{cluster="a", state="foreign"}', values: 0x300 }
      - { series: 'fairhour_queued_gpus{cluster="a"}', values: 0x300 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 5h, exp_samples: [] }

  - name: every rule fires on its own fault
    interval: 1m
    input_series:
      - { series: 'up{job="fairhour"}', values: 0x300 }
      - { series: 'fairhour_cycle_age_seconds{cluster="a"}', values: 0+60x300 }
      - { series: 'fairhour_cycle_duration_seconds{cluster="a"}', values: 8x300 }
      - { series: 'fairhour_nodes{cluster="a", state="ready"}', values: 3x300 }
      - { series: 'fairhour_nodes{cluster="a", state="quarantined"}', values: 1x300 }
      - { series: 'fairhour_sick_nodes_in_service{cluster="a"}', values: 2x300 }
      - { series: 'fairhour_paused{cluster="a", what="starts"}', values: 1x300 }
      - { series: 'fairhour_gpus{cluster="a", state="free"}', values: 23x300 }
      - { series: 'fairhour_gpus{cluster="a", state="foreign"}', values: 1x300 }
      - { series: 'fairhour_queued_gpus{cluster="a"}', values: 8x300 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="FairhourUnreachable"}', value: 1 }
          - { labels: '{alertname="FairhourCycleStalled"}', value: 1 }
          - { labels: '{alertname="FairhourCycleSlow"}', value: 1 }
          - { labels: '{alertname="FairhourManyNodesOut"}', value: 1 }
          - { labels: '{alertname="FairhourNodesNeedAPerson"}', value: 1 }
          - { labels: '{alertname="FairhourDrainCapReached"}', value: 1 }
          - { labels: '{alertname="FairhourLeftPaused"}', value: 1 }
          - { labels: '{alertname="FairhourGpusIdleWhileJobsWait"}', value: 1 }
          - { labels: '{alertname="FairhourForeignProcesses"}', value: 1 }
    alert_rule_test:
      - alertname: FairhourManyNodesOut
        eval_time: 10m
        exp_alerts:
          - exp_labels: { cluster: a, severity: page }
            exp_annotations: { summary: 25% of the nodes of a are down or quarantined. }

  - name: a portal that is not scraped at all is unreachable
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="FairhourUnreachable"}', value: 1 }
