# The API, the dispatcher, the reaper and the migration.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - api.yaml
  - dispatcher.yaml
  - reaper.yaml
  - migrate.yaml
  - network-policies.yaml
configMapGenerator:
  # Variables for every service, agents included.
  - name: fairshare
    literals:
      - FAIRSHARE_LOG_LEVEL=info
patches:
  - path: pod.yaml
    target: {kind: Deployment|Job}
  - path: deployment.yaml
    target: {kind: Deployment}
labels:
  - pairs: {app.kubernetes.io/name: fairshare}
    includeTemplates: true
