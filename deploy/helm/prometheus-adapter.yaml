# Values for the prometheus-adapter chart. They publish the metric that gridwarp's autoscaler reads:
# how long each pod's requests of the last two minutes waited for a worker, on average.
#
# An idle pod reports 0. Without `clamp_min` it would report NaN, and without `or` a new pod would
# report nothing; either keeps an autoscaler from scaling down.
rules:
  custom:
    - seriesQuery: 'gridwarp_ready{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: gridwarp_queue_seconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(gridwarp_stage_duration_seconds_sum{stage="queue",<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(gridwarp_stage_duration_seconds_count{stage="queue",<<.LabelMatchers>>}[2m])), 1e-9)
        or 0 * sum by (<<.GroupBy>>) (gridwarp_ready{<<.LabelMatchers>>})
