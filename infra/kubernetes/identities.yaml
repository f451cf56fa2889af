apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbridge-bridge
  annotations: { azure.workload.identity/client-id: <BRIDGE_CLIENT_ID> }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbridge-web
  annotations: { azure.workload.identity/client-id: <WEB_CLIENT_ID> }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbridge-queue
  annotations: { azure.workload.identity/client-id: <QUEUE_CLIENT_ID> }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbridge-worker
  annotations: { azure.workload.identity/client-id: <WORKER_CLIENT_ID> }
---
# Counting messages takes Manage, so KEDA has an identity that none of our pods can use.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: { name: sbridge-scaler }
spec:
  podIdentity: { provider: azure-workload, identityId: <SCALER_CLIENT_ID> }
