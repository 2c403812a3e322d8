apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../pool]
nameSuffix: -md
labels:
  - pairs: {fairshare/size: md}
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
                env: [{name: FAIRSHARE_SLOTS, value: md=2}]
