# Example Prometheus rules, for one cluster whose nodes are scraped as the job "waxwing".
groups:
  - name: waxwing
    rules:
      - alert: WaxwingRangeBlocked
        expr: max(waxwing_blocked_ranges) > 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "A range is blocked. `waxwing cluster status` says why."}
      - alert: WaxwingNoLeader
        expr: max(waxwing_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "The control plane has no leader, so nothing rolls or fails over."}
      - alert: WaxwingDiskFull
        expr: waxwing_disk_full == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} refuses records for lack of space."}
      - alert: WaxwingDiskFilling
        expr: predict_linear(waxwing_disk_free_bytes[1h], 6 * 3600) < 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "At this rate {{ $labels.instance }} is full within six hours."}
      - alert: WaxwingNodeDown
        expr: up{job="waxwing"} == 0 or waxwing_ready == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is down, sick or cut off. `waxwing cluster status` says which."}
      - alert: WaxwingUnderReplicated
        expr: max(waxwing_under_replicated_segments) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} segments have too few copies."}
      - alert: WaxwingSlowFsync
        expr: histogram_quantile(0.99, rate(waxwing_fsync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The disk of {{ $labels.instance }} is slow, and so is every ack that needs it."}
      - alert: WaxwingGroupFallingBehind
        expr: max by (topic, group) (deriv(waxwing_group_lag_records[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} is falling behind on {{ $labels.topic }}."}
      - alert: WaxwingConsumerDead
        expr: max by (topic, group) (waxwing_group_lag_records > 0 and waxwing_group_members == 0)
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Group {{ $labels.group }} has records waiting in {{ $labels.topic }}, and no member."}
      - alert: WaxwingNodeSick
        # A node that is sick on and off counts too.
        expr: avg_over_time(waxwing_sick[5m]) > 0.2
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has given up its work. `waxwing cluster status` says why."}
      - alert: WaxwingClockWrong
        expr: waxwing_clock_error_seconds > 2
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} is {{ $value }} seconds off the cluster's time."}
      - alert: WaxwingCertificateEnding
        expr: waxwing_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} ends within 14 days. Renew it, and reload."}
      - alert: WaxwingReloadFailed
        expr: waxwing_reload_failed == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its new certificate or secrets. Its log says why."}
