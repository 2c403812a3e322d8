# A whole system. Copy this folder and name your own images: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fairshare
resources:
  - namespace.yaml
  - ../base
  - ../agents
components:
  - ../components/cert-manager
  - ../components/keda
images:
  - {name: fairshare, newName: registry.example.com/fairshare, newTag: 0.1.0}
  - {name: fairshare-engine, newName: registry.example.com/fairshare-engine, newTag: 0.1.0}
configMapGenerator:
  - name: fairshare
    behavior: merge
    literals:
      - FAIRSHARE_LOG_LEVEL=info
      # - OTEL_EXPORTER_OTLP_ENDPOINT=http://collector.monitoring.svc:4318
patches:
  - target: {kind: ScaledObject}
    patch: |
      - op: replace
        path: /spec/triggers/0/metadata/serverAddress
        value: http://prometheus-operated.monitoring.svc:9090
