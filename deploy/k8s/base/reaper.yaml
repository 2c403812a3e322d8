apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairshare-reaper
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: reaper
  template:
    metadata:
      labels:
        app.kubernetes.io/component: reaper
    spec:
      containers:
        - name: fairshare
          args: [fairshare-reaper]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairshare-reaper
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: reaper
