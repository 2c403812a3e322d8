# Issues and renews both certificates. Services read the new files with no restart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [certificates.yaml]
