# Prometheus alert rules, for a scrape job named "headgate". docs/monitoring.md explains each.
groups:
  - name: headgate
    rules:
      # An incident stays open for five minutes after its last pulse, so no scrape misses one.
      # The sum makes one alert for all hosts.
      - alert: HeadgateIncident
        expr: sum by (job) (headgate_incident_peak_packets_per_second) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            Attack of up to {{ $value | humanize }} packets/s
            {{- with printf "8 * sum(headgate_incident_peak_bytes_per_second{job=%q})" $labels.job | query }}
            ({{ first . | value | humanize }}bit/s){{ end }}
            {{- with printf "topk(1, headgate_incident_packets{job=%q})" $labels.job | query }}:
            {{ first . | label "vector" }}; see `headgate incident {{ first . | label "id" }}`
            on {{ first . | label "instance" }}{{ end }}

      - alert: HeadgateNotifyFailing
        expr: headgate_notify_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Messages do not reach the receiver of `notify`; `headgate status` gives the cause

      - alert: HeadgateProtectBackedOff
        expr: headgate_protect_service{state="backed-off"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A crowd or a flood reaches {{ $labels.service }}, because those that were refused came back; see `headgate status`"

      - alert: HeadgateProtectShedding
        expr: headgate_protect_service{state="shedding"} == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "`protect` is shedding a flood to {{ $labels.service }}; see `headgate incidents`"

      - alert: HeadgateDetached
        expr: max by (job, instance, interface) (headgate_attached) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.interface }} is not protected; see `headgate status`"

      - alert: HeadgateMostlyMalformed
        expr: headgate_mostly_malformed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nearly all frames on {{ $labels.interface }} are dropped as malformed; see `headgate monitor`"

      - alert: HeadgateDaemonDown
        expr: up{job="headgate"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The daemon does not answer; `headgate status` says whether limits still apply

      - alert: HeadgateNotEnforcing
        expr: headgate_paused + headgate_observing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Every packet passes, because `pause` or `--observe` is on

      - alert: HeadgateRefusingMostTraffic
        expr: |
          sum by (job, instance) (rate(headgate_packets_total{verdict!="pass"}[2m])) > 1000
            > sum by (job, instance) (rate(headgate_packets_total{verdict="pass"}[2m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most packets are refused, because of an attack or a wrong rule; see `headgate top`

      - alert: HeadgateRuleLimiting
        expr: headgate_rule_limiting == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Rule {{ $labels.rule }} is limiting; see `headgate history`"

      - alert: HeadgateTrafficSurge
        expr: |
          sum by (job, instance) (rate(headgate_packets_total{verdict="pass"}[2m])) > 1000
            > on (job, instance) 5 * headgate_calm_packets_per_second
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Five times the usual traffic is passing; see `headgate suggest --live`

      # Only lists in a folder named feeds count, since one that you keep by hand may be old.
      - alert: HeadgateListOld
        expr: headgate_list_age_seconds{list=~".*/feeds/.*"} > 3 * 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.list }} has not been refreshed for three days"

      - alert: HeadgateFileNotInForce
        expr: headgate_file_in_force == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A reload failed or was reverted; see `headgate check`

      - alert: HeadgateStaleList
        expr: headgate_stale_lists > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An old copy of a list is in force; fix the file, then run `headgate reload --lists`

      - alert: HeadgateBucketsChurning
        expr: rate(headgate_table_promotions_total[5m]) * 60 > headgate_table_capacity
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.family }} table of buckets is replaced every minute; raise `sources`"

      - alert: HeadgateOptionalTableChurning
        expr: rate(headgate_optional_table_inserts_total[5m]) * 60 > headgate_optional_table_capacity
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The table `{{ $labels.table }}` is replaced every minute; raise `sources`"

      - alert: HeadgateLimitsInexact
        expr: |
          max by (job, instance) (
            10 * rate(headgate_front_evictions_total[5m])
              / ignoring (family) headgate_table_capacity{family="ipv4"}
            or rate(headgate_table_promotions_total[5m]) / headgate_table_capacity
            or rate(headgate_optional_table_inserts_total{table="logs"}[5m])
              / (headgate_optional_table_capacity > 0)
          ) * on (job, instance) headgate_longest_refill_seconds > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Sources are forgotten before their budgets refill, so offenders may exceed their limits; raise `sources`"

      - alert: HeadgateMarksNearlyFull
        expr: headgate_marks > 0.9 * headgate_marks_capacity
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The table of {{ $labels.table }} is over 90% full"

      - alert: HeadgateFleetOutOfSync
        expr: headgate_fleet_state{state="shared"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Limits are not shared with the fleet; `headgate status` gives the cause

      - alert: HeadgateFleetEntriesMissing
        expr: headgate_fleet_unapplied_entries > 0 or headgate_fleet_unread_entries > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Some of the fleet's changes are not in force here; `headgate status` gives the cause

      - alert: HeadgateFleetDuplicateName
        expr: headgate_fleet_duplicate_name == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Another host of the fleet has the same name; give each its own `fleet.host`

      - alert: HeadgateResponderDown
        expr: headgate_responder_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections over the limit are dropped, not answered with 429, because the responder is down

      - alert: HeadgateRedirectTargetDown
        expr: headgate_redirect_target_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Packets for {{ $labels.interface }} are dropped, not redirected"
