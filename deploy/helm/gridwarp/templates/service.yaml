apiVersion: v1
kind: Service
metadata:
  name: {{ include "gridwarp.name" . }}
  labels:
    {{- include "gridwarp.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "gridwarp.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.httpPort }}
      targetPort: http
      appProtocol: {{ include "gridwarp.scheme" . }}
    - name: grpc
      port: {{ .Values.service.grpcPort }}
      targetPort: grpc
      # This tells a gateway or a mesh to balance calls rather than connections.
      appProtocol: {{ if .Values.tls.secretName }}https{{ else }}kubernetes.io/h2c{{ end }}
