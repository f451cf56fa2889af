apiVersion: apps/v1
kind: Deployment
metadata: { name: sbridge-worker }
spec:
  replicas: 2
  selector: { matchLabels: { app: sbridge-worker } }
  template:
    metadata:
      labels: { app: sbridge-worker }
    spec:
      serviceAccountName: sbridge-worker
      containers:
        - name: sbridge # it has no port to probe, and replaces its own stalled processes
          args: [work, --jobs, $(JOBS)]
          envFrom: [{ configMapRef: { name: sbridge } }]
