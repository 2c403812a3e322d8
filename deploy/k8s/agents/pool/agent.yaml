# A pool of agents, each with a Docker engine of its own. A size's folder adds FAIRSHARE_SLOTS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairshare-agent
  labels: &labels
    app.kubernetes.io/name: fairshare
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # FAIRSHARE_DRAIN_SECONDS, the cancel grace of 10 s, and 50 s for a slow kill and the last reports.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      tolerations:
        - {key: fairshare/agents, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001

      # Sidecars: they start before the agent, and are stopped only once it has drained.
      initContainers:
        - name: engine
          image: fairshare-engine
          restartPolicy: Always
          securityContext: {privileged: true, runAsNonRoot: false, runAsUser: 0, runAsGroup: 0}
          # Jobs run in this container's cgroup: 4 CPUs and 12 GiB of slots, and 1 GiB for the engine.
          resources:
            requests: {cpu: "4", memory: 13Gi, ephemeral-storage: 10Gi}
            limits: {memory: 13Gi}
          startupProbe:
            exec: {command: [docker, version]}
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 120
          # Slow to act, because a restart loses every running job.
          livenessProbe:
            exec: {command: [docker, version]}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          volumeMounts:
            - {name: engine-socket, mountPath: /run/engine}
            - {name: engine-data, mountPath: /var/lib/docker}
        # Removes the agent's jobs if its container dies, which takes its watchdog along.
        - name: sweeper
          image: fairshare
          args: [fairshare-sweeper]
          restartPolicy: Always
          env:
            - &engine {name: DOCKER_HOST, value: "unix:///run/engine/docker.sock"}
          securityContext: &locked-down
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 192Mi}
          volumeMounts:
            - {name: engine-socket, mountPath: /run/engine}
            - {name: lock, mountPath: /tmp}

      containers:
        - name: fairshare
          image: fairshare
          args: [fairshare-agent]
          envFrom:
            - configMapRef: {name: fairshare}
            # The values of job types' `secret_env`.
            - secretRef: {name: fairshare-job-secrets, optional: true}
          env:
            - *engine
            - {name: DOCKER_CONFIG, value: /etc/fairshare/registries}
            - name: FAIRSHARE_AGENT_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: FAIRSHARE_DISPATCHERS, value: "fairshare-dispatcher:7443"}
            - {name: FAIRSHARE_TLS_CA, value: /etc/fairshare/agent/ca.crt}
            - {name: FAIRSHARE_AGENT_CERT, value: /etc/fairshare/agent/tls.crt}
            - {name: FAIRSHARE_AGENT_KEY, value: /etc/fairshare/agent/tls.key}
            - {name: FAIRSHARE_CGROUP_ROOT, value: /host/cgroup}
            - {name: FAIRSHARE_DRAIN_SECONDS, value: "240"}
          ports:
            - {name: metrics, containerPort: 9464}
          securityContext: *locked-down
          resources:
            requests: {cpu: 200m, memory: 256Mi}
            limits: {memory: 768Mi}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
            # A frozen agent cannot drain.
            terminationGracePeriodSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: engine-socket, mountPath: /run/engine}
            - {name: lock, mountPath: /tmp}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            - {name: tls, mountPath: /etc/fairshare/agent, readOnly: true}
            - {name: registries, mountPath: /etc/fairshare/registries, readOnly: true}

      volumes:
        - {name: engine-socket, emptyDir: {}}
        - {name: engine-data, emptyDir: {}}
        - {name: lock, emptyDir: {}}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: tls
          secret: {secretName: fairshare-agent-tls, defaultMode: 0440}
        - name: registries
          secret:
            secretName: fairshare-registries
            optional: true
            defaultMode: 0440
            items: [{key: .dockerconfigjson, path: config.json}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fairshare-agent
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: fairshare
      app.kubernetes.io/component: agent
