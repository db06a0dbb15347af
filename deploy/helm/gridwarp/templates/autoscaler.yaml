{{- if .Values.autoscaling.enabled -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." }}
{{- end -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "gridwarp.name" . }}
  labels: {{- include "gridwarp.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "gridwarp.name" . }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: gridwarp_queue_seconds}
        target: {type: AverageValue, averageValue: {{ int .Values.autoscaling.queueMilliseconds }}m}
    {{- with .Values.autoscaling.cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
  behavior:
    # Near capacity, waits grow far faster than load, and would call for every GPU at once.
    scaleUp:
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
        - {type: Percent, value: 50, periodSeconds: 60}
    scaleDown:
      stabilizationWindowSeconds: {{ .Values.autoscaling.scaleDownDelaySeconds }}
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
{{- end }}
