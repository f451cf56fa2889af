# The whole path on AKS. Replace each <PLACEHOLDER> here and in identities.yaml. See docs/guides/deploy-on-kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sbridge
resources: [identities.yaml, bridge.yaml, queue.yaml, worker.yaml, web.yaml]

images:
  - { name: servicebus-bridge, newName: <REGISTRY>.azurecr.io/servicebus-bridge, newTag: "1" }

configMapGenerator:
  - name: sbridge # for every part
    literals:
      - JOBS=bridge.demo.jobs
      - DATABASE=<DATABASE_HOST>/sbridge?sslmode=verify-full&sslrootcert=/etc/ssl/certs/ca-certificates.crt&options=-crole%3Dsbridge
      - QUEUE_URL=http://sbridge-queue:8080
      - QUEUE_ENTRA_SCOPE=api://<ENTRA_APP_ID>/.default
      - SBRIDGE_OIDC_ISSUER=https://login.microsoftonline.com/<TENANT_ID>/v2.0
      - SBRIDGE_OIDC_AUDIENCE=api://<ENTRA_APP_ID>
      - SBRIDGE_OIDC_CLIENT_ID=<ENTRA_APP_ID>
  - name: sbridge-bridge # for the bridge and the page
    literals:
      - SERVICEBUS_NAMESPACE_FQDN=<NAMESPACE>.servicebus.windows.net
      - SERVICEBUS_REQUEST_QUEUE=requests
      - SERVICEBUS_DRAIN_CATCH_UP=true
      - BRIDGE_TARGET_URL=http://sbridge-queue:8080/v1/jobs
      - BRIDGE_TARGET_BULK_URL=http://sbridge-queue:8080/v1/jobs/bulk
      - SERVICEBUS_OPERATIONS_PER_SECOND=200 # for each of three replicas, of Standard's 1,000
      - BRIDGE_TARGET_ENTRA_SCOPE=api://<ENTRA_APP_ID>/.default
      - BRIDGE_DATABASE_ENTRA=true

patches:
  - { path: every-pod.yaml, target: { kind: Deployment } }

# KEDA watches the queue that the bridge drains.
replacements:
  - source: { kind: ConfigMap, name: sbridge-bridge, fieldPath: data.SERVICEBUS_REQUEST_QUEUE }
    targets: [{ select: { kind: ScaledObject }, fieldPaths: [spec.triggers.0.metadata.queueName] }]
  - source:
      kind: ConfigMap
      name: sbridge-bridge
      fieldPath: data.SERVICEBUS_NAMESPACE_FQDN
      options: { delimiter: ".", index: 0 }
    targets: [{ select: { kind: ScaledObject }, fieldPaths: [spec.triggers.0.metadata.namespace] }]
