apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairshare-dispatcher
spec:
  replicas: 2
  # Agents find replicas in DNS, whose answers last 30 s. A new one must be known before an old one goes.
  minReadySeconds: 35
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: dispatcher
  template:
    metadata:
      labels:
        app.kubernetes.io/component: dispatcher
    spec:
      containers:
        - name: fairshare
          args: [fairshare-dispatcher]
          env:
            - {name: FAIRSHARE_TLS_CA, value: /etc/fairshare/dispatcher/ca.crt}
            - {name: FAIRSHARE_DISPATCHER_CERT, value: /etc/fairshare/dispatcher/tls.crt}
            - {name: FAIRSHARE_DISPATCHER_KEY, value: /etc/fairshare/dispatcher/tls.key}
          ports:
            - {name: grpc, containerPort: 7443}
          # No CPU limit: a replica that is throttled while it holds the scheduler lock stalls them all.
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: tls, mountPath: /etc/fairshare/dispatcher, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: fairshare-dispatcher-tls, defaultMode: 0440}
---
# Headless, so that each agent sees every replica, picks one at random, and can leave one that falls silent.
apiVersion: v1
kind: Service
metadata:
  name: fairshare-dispatcher
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: fairshare
    app.kubernetes.io/component: dispatcher
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairshare-dispatcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: dispatcher
