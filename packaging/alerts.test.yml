# For `promtool test rules`. In each test, one series must raise the alert and the others must not.
rule_files: [alerts.yml]
tests:
  - name: a consumer that has died
    interval: 1m
    input_series:
      - {series: 'waxwing_group_lag_records{topic="t", group="dead"}', values: 50x20}
      - {series: 'waxwing_group_members{topic="t", group="dead"}', values: 1 1 0x18}
      - {series: 'waxwing_group_lag_records{topic="t", group="working"}', values: 50x20}
      - {series: 'waxwing_group_members{topic="t", group="working"}', values: 1x20}
      - {series: 'waxwing_group_lag_records{topic="t", group="finished"}', values: 0x20}
      - {series: 'waxwing_group_members{topic="t", group="finished"}', values: 0x20}
    alert_rule_test:
      - {alertname: WaxwingConsumerDead, eval_time: 10m}
      - alertname: WaxwingConsumerDead
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, topic: t, group: dead}
            exp_annotations: {summary: "Group dead has records waiting in t, and no member."}

  - name: a sick node
    interval: 15s
    input_series:
      - {series: 'waxwing_sick{instance="n1"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'waxwing_sick{instance="n2"}', values: 0x10 1 0x9}
    alert_rule_test:
      - alertname: WaxwingNodeSick
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "n1 has given up its work. `waxwing cluster status` says why."}

  - name: a wrong clock
    interval: 1m
    input_series:
      - {series: 'waxwing_clock_error_seconds{instance="n1"}', values: 90x10}
      - {series: 'waxwing_clock_error_seconds{instance="n2"}', values: 1x10}
    alert_rule_test:
      - alertname: WaxwingClockWrong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The clock of n1 is 90 seconds off the cluster's time."}

  - name: a certificate near its end, and a new one that was refused
    interval: 1m
    input_series:
      # A test's time starts in 1970, so these are 13 and 15 days away.
      - {series: 'waxwing_certificate_expiry_timestamp_seconds{instance="n1"}', values: 1123200x5}
      - {series: 'waxwing_certificate_expiry_timestamp_seconds{instance="n2"}', values: 1296000x5}
      - {series: 'waxwing_reload_failed{instance="n1"}', values: 1x5}
      - {series: 'waxwing_reload_failed{instance="n2"}', values: 0x5}
    alert_rule_test:
      - alertname: WaxwingCertificateEnding
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The certificate of n1 ends within 14 days. Renew it, and reload."}
      - alertname: WaxwingReloadFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "n1 refused its new certificate or secrets. Its log says why."}
