# Until this has run, new pods exit with "the database schema is behind" and old ones keep serving.
apiVersion: batch/v1
kind: Job
metadata:
  name: fairshare-migrate
spec:
  # A Job's pod cannot be changed, so this one must be gone before a new image is applied.
  ttlSecondsAfterFinished: 300
  backoffLimit: 10
  template:
    metadata:
      labels:
        app.kubernetes.io/component: migrate
    spec:
      restartPolicy: Never
      containers:
        - name: fairshare
          args: [fairshare, migrate]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
