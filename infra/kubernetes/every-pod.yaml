apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    metadata:
      labels: { azure.workload.identity/use: "true" }
    spec:
      terminationGracePeriodSeconds: 30 # a part takes up to 25 s to finish or hand back its work
      enableServiceLinks: false # or a Service named `queue` would set variables that look like settings
      automountServiceAccountToken: false # workload identity mounts a token of its own
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # or each start would open the backups to the group
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: sbridge
          image: servicebus-bridge
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
      volumes: [{ name: tmp, emptyDir: {} }]
