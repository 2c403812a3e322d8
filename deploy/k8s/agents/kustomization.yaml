# One pool for each default size. To add a size, copy a folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [sm, md, lg]
