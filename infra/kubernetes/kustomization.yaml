# The whole path on AKS. Replace each <PLACEHOLDER> here and in identities.yaml. See docs/guides/deploy-on-kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sbridge
resources: [identities.yaml, bridge.yaml, queue.yaml, worker.yaml, web.yaml]

images:
  - { name: servicebus-bridge, newName: <REGISTRY>.azurecr.io/servicebus-bridge, newTag: "1" }

configMapGenerator:
  - name: sbridge-bridge # for the bridge and the page
    literals:
      - SERVICEBUS_NAMESPACE_FQDN=<NAMESPACE>.servicebus.windows.net
      - SERVICEBUS_REQUEST_QUEUE=requests
      - SERVICEBUS_DRAIN_CATCH_UP=true
      - BRIDGE_TARGET_URL=http://sbridge-queue:8080/v1/jobs
      - BRIDGE_TARGET_BULK_URL=http://sbridge-queue:8080/v1/jobs/bulk
  - name: sbridge-jobs # for the queue service and the workers
    literals:
      - JOBS=bridge.demo.jobs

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
