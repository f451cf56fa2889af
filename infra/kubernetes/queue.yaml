apiVersion: apps/v1
kind: Deployment
metadata: { name: sbridge-queue }
spec:
  replicas: 2
  selector: { matchLabels: { app: sbridge-queue } }
  template:
    metadata:
      labels: { app: sbridge-queue }
    spec:
      serviceAccountName: sbridge-queue
      containers:
        - name: sbridge
          args: [queue, --host, 0.0.0.0, --port, "8080", --jobs, $(JOBS)]
          envFrom: [{ configMapRef: { name: sbridge } }]
          env:
            - name: QUEUE_DATABASE_URL
              value: postgresql://sbridge-queue@$(DATABASE)
            - { name: QUEUE_DATABASE_ENTRA, value: "true" }
            # Catch-up lifts the ceiling of the drain, which the default limit would put back.
            - { name: OPENAPI_RATE_LIMIT_REQUESTS_PER_WINDOW, value: "60000" }
          ports: [{ name: http, containerPort: 8080 }]
          startupProbe: { httpGet: { port: http, path: /healthz }, periodSeconds: 5, failureThreshold: 24 }
          # Not /v1/ready: a restart does nothing for a database that is down.
          livenessProbe: { httpGet: { port: http, path: /healthz }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { port: http, path: /v1/ready }, periodSeconds: 5, timeoutSeconds: 5 }
          lifecycle:
            # It goes on answering while the Service drops it, and then takes up to 20 s to stop.
            preStop: { exec: { command: [sleep, "5"] } }
---
apiVersion: v1
kind: Service
metadata: { name: sbridge-queue }
spec:
  selector: { app: sbridge-queue }
  ports: [{ name: http, port: 8080, targetPort: http }]
