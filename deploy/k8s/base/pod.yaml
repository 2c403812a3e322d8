# What every pod that uses the database has in common. It meets the `restricted` Pod Security Standard.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # The links would be named FAIRSHARE_API_*, as settings are.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fairshare
          image: fairshare
          envFrom:
            - configMapRef: {name: fairshare}
          env:
            - name: FAIRSHARE_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: fairshare-database, key: uri}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
