# A cluster IP balances connections, and a gRPC client makes only one. This name resolves to every
# ready pod instead, so that a client can spread its calls over them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gridwarp.name" . }}-grpc
  labels:
    {{- include "gridwarp.labels" . | nindent 4 }}
    app.kubernetes.io/component: grpc-discovery
spec:
  clusterIP: None
  selector: {{- include "gridwarp.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
