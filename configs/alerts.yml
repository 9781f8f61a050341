# Prometheus alert rules. List this file under `rule_files`. docs/operating.md describes them.
#
# A spike or a rise in the answers is the last 10 minutes' share against that of the 6 hours before,
# so none fires in a pipeline's first minutes. Give each pipeline a scrape job of its own.
groups:
  - name: stream-nb
    rules:
      # Answers, summed over the processes (a post to /v1/messages counts twice).
      # The field of `monitor.by` stays, whatever its name.
      # If your scrape adds another label that differs between processes, list it after `without`.
      - record: stream_nb:labels:increase10m
        expr: sum without (instance, pod, node, role) (increase(stream_nb_labels_total[10m]))
      - record: stream_nb:labels:increase6h_before
        expr: sum without (instance, pod, node, role) (increase(stream_nb_labels_total[6h] offset 10m))

      # Each label's usual share. `or 0 * …` gives zero for what had never been counted before.
      - record: stream_nb:labels:usual_share
        expr: |
          sum without (reason) (stream_nb:labels:increase6h_before or 0 * stream_nb:labels:increase10m)
            / ignoring (label) group_left () (sum without (label, reason) (stream_nb:labels:increase6h_before) >= 50)

      # A label's odds have tripled: its share has gone from 10% to 25%, say, or from 50% to 75%.
      - alert: StreamNBLabelSpike
        expr: |
          (sum without (reason) (stream_nb:labels:increase10m{label!=""}) >= 20)
            / ignoring (label) group_left sum without (label, reason) (stream_nb:labels:increase10m)
          > 3 / (2 + 1 / stream_nb:labels:usual_share)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.label }} is {{ $value | humanizePercentage }} of the answers, far above its usual share"

      - alert: StreamNBAbstentionsRising
        expr: |
          (sum by (job) (stream_nb:labels:increase10m{label=""}) >= 20)
            / sum by (job) (stream_nb:labels:increase10m)
          > 0.05 + 1.5 * sum by (job) (stream_nb:labels:increase6h_before{label=""} or 0 * stream_nb:labels:increase10m)
            / (sum by (job) (stream_nb:labels:increase6h_before) >= 50)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages get no label, which is more than usual"

      - alert: StreamNBUnfamiliarRising
        expr: |
          (sum by (job) (stream_nb:labels:increase10m{reason="unfamiliar"}) >= 20)
            / sum by (job) (stream_nb:labels:increase10m)
          > 0.02 + 2 * sum by (job) (stream_nb:labels:increase6h_before{reason="unfamiliar"} or 0 * stream_nb:labels:increase10m)
            / (sum by (job) (stream_nb:labels:increase6h_before) >= 50)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages are unfamiliar; see `stream-nb themes`"

      # `increase` misses the letters that begin a series, so a new series counts in full.
      - record: stream_nb:dead_letters:increase10m
        expr: |
          sum by (job, reason) (
            (stream_nb_dead_letters_total unless last_over_time(stream_nb_dead_letters_total[6h] offset 10m))
            or increase(stream_nb_dead_letters_total[10m])
          )

      - alert: StreamNBDeadLettersRising
        expr: |
          stream_nb:dead_letters:increase10m > 10 + 3 * (
            avg_over_time(stream_nb:dead_letters:increase10m[6h] offset 10m)
            or 0 * stream_nb:dead_letters:increase10m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Records are refused as {{ $labels.reason }}; see `stream-nb tail dead-letters`"

      - alert: StreamNBLearnerDead
        expr: max by (job) (stream_nb_learner_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No learner is running, so feedback waits and the model does not change

      # Lag is measured against the rate of work, so a busy pipeline that keeps up does not fire this.
      - alert: StreamNBLagging
        expr: |
          max by (job, role) (stream_nb_lag_records)
          > 100 + 60 * sum by (job, role) (rate(stream_nb_records_total[5m]) or 0 * stream_nb_lag_records)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The {{ $labels.role }} is over a minute's work behind"
