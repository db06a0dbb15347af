{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "gridwarp.name" . }}
  labels: {{- merge (include "gridwarp.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "gridwarp.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "gridwarp.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.tls.secretName }}
      {{- if not .Values.serviceMonitor.tlsConfig }}
        {{- fail "With TLS, set serviceMonitor.tlsConfig: no certificate names a pod's address." }}
      {{- end }}
      tlsConfig: {{- toYaml .Values.serviceMonitor.tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}
