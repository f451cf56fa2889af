apiVersion: apps/v1
kind: Deployment
metadata: { name: sbridge-web }
spec:
  replicas: 1
  strategy: { type: Recreate } # only one node at a time can mount its disk
  selector: { matchLabels: { app: sbridge-web } }
  template:
    metadata:
      labels: { app: sbridge-web }
    spec:
      serviceAccountName: sbridge-web
      containers:
        - name: sbridge
          args: [web, --host, 0.0.0.0, --port, "8080"]
          envFrom: [{ configMapRef: { name: sbridge } }, { configMapRef: { name: sbridge-bridge } }]
          env:
            - name: BRIDGE_DATABASE_URL
              value: postgresql://sbridge-web@$(DATABASE)
          ports: [{ name: http, containerPort: 8080 }]
          startupProbe: { httpGet: { port: http, path: /healthz }, periodSeconds: 5, failureThreshold: 24 }
          livenessProbe: { httpGet: { port: http, path: /healthz }, timeoutSeconds: 5 }
          volumeMounts: [{ name: backups, mountPath: /app/.sbridge }]
      volumes: [{ name: backups, persistentVolumeClaim: { claimName: sbridge-backups } }]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: sbridge-backups } # of purged and edited dead letters
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 8Gi } }
