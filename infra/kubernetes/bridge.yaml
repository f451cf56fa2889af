apiVersion: apps/v1
kind: Deployment
metadata: { name: sbridge-bridge }
spec: # KEDA sets the number of replicas
  selector: { matchLabels: { app: sbridge-bridge } }
  template:
    metadata:
      labels: { app: sbridge-bridge }
    spec:
      serviceAccountName: sbridge-bridge
      containers:
        - name: sbridge
          args: [run]
          envFrom: [{ configMapRef: { name: sbridge } }, { configMapRef: { name: sbridge-bridge } }]
          env:
            - name: BRIDGE_DATABASE_URL
              value: postgresql://sbridge-bridge@$(DATABASE)
          ports: [{ name: http, containerPort: 9090 }]
          startupProbe: { httpGet: { port: http, path: /healthz }, periodSeconds: 5, failureThreshold: 24 }
          livenessProbe: { httpGet: { port: http, path: /healthz }, timeoutSeconds: 5 }
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: { name: sbridge-bridge }
spec:
  scaleTargetRef: { name: sbridge-bridge }
  minReplicaCount: 1 # events are published, and job endings polled, only by a live replica
  maxReplicaCount: 3 # a paused bridge still has a backlog, and so runs this many
  triggers:
    - type: azure-servicebus
      metadata: { namespace: from-kustomization, queueName: from-kustomization, messageCount: "1000" }
      authenticationRef: { name: sbridge-scaler }
