apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../pool]
nameSuffix: -sm
labels:
  - pairs: {fairshare/size: sm}
    includeSelectors: true
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: fairshare-agent}
      spec:
        template:
          spec:
            containers:
              - name: fairshare
                env: [{name: FAIRSHARE_SLOTS, value: sm=4}]
