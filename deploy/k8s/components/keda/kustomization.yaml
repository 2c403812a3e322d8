# Scales each pool of agents. Needs KEDA, and a Prometheus that scrapes the services.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [scaled-objects.yaml]
