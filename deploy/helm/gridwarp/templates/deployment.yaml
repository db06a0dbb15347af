{{- $scheme := include "gridwarp.scheme" . | upper -}}
{{- $live := "" -}}
{{- if .Values.autoscaling.enabled }}
  {{- $live = include "gridwarp.liveReplicas" . }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gridwarp.name" . }}
  labels: {{- include "gridwarp.labels" . | nindent 4 }}
  {{- if $live }}
  annotations: {gridwarp/replicas: live}
  {{- end }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- else if $live }}
  replicas: {{ $live }}
  {{- end }}
  strategy:
    rollingUpdate: {{- toYaml .Values.rollingUpdate | nindent 6 }}
  # Five minutes beyond the start-up, for a node to pull the image.
  progressDeadlineSeconds: {{ add .Values.startupSeconds 300 }}
  selector:
    matchLabels: {{- include "gridwarp.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gridwarp.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A Service named gridwarp would otherwise fill the pod with GRIDWARP_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.stopDelaySeconds .Values.settings.drain_seconds 10 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      containers:
        - name: gridwarp
          {{- $repository := required "Set image.repository to where you pushed the image." .Values.image.repository }}
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env: {{- include "gridwarp.env" . | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 50051}
          resources: {{- include "gridwarp.resources" . | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          startupProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: {{ div (add .Values.startupSeconds 4) 5 }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          # Not /readyz: the server replaces a dead worker itself, and keeps its jobs meanwhile.
          # /healthz fails once it has tried that in vain for `recovery_timeout_seconds`.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ .Values.stopDelaySeconds | quote }}]
          volumeMounts:
            - {name: cache, mountPath: /var/cache/gridwarp}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.apiKeys.secretName }}
            - {name: api-keys, mountPath: /etc/gridwarp/api-keys, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/gridwarp/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: cache
          {{- .Values.cacheVolume | default (dict "emptyDir" dict) | toYaml | nindent 10 }}
        - name: tmp
          emptyDir: {}
        {{- with .Values.apiKeys.secretName }}
        - name: api-keys
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ quote $.Values.apiKeys.secretKey }}, path: keys}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gridwarp.selector" . | nindent 14 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- $gpuTaint := dict "key" .Values.gpu.resource "operator" "Exists" "effect" "NoSchedule" }}
      tolerations: {{- concat (ternary (list $gpuTaint) list .Values.gpu.enabled) .Values.tolerations | default list | toYaml | nindent 8 }}
