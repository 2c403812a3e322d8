apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairshare-api
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: api
  template:
    metadata:
      labels:
        app.kubernetes.io/component: api
    spec:
      # The delay below, then up to 15 s for the requests under way.
      terminationGracePeriodSeconds: 35
      containers:
        - name: fairshare
          args: [fairshare-api]
          env:
            - name: FAIRSHARE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: fairshare-admin, key: token}
            # A pod gets SIGTERM before every proxy has heard that it is leaving.
            - {name: FAIRSHARE_API_SHUTDOWN_DELAY_SECONDS, value: "10"}
            # For the command line, through `kubectl exec`.
            - {name: FAIRSHARE_URL, value: "http://127.0.0.1:8080"}
          ports:
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: fairshare-api
spec:
  selector:
    app.kubernetes.io/name: fairshare
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fairshare-api
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fairshare-api}
  minReplicas: 2
  # Each replica takes connections to Postgres: see docs/production.md before raising this.
  maxReplicas: 4
  metrics:
    # A replica is one process, and cannot use more than one core.
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 500m}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairshare-api
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: api
