# A pool is as large as its demand: the jobs that could start now, plus those that hold a slot. On waiting
# jobs alone, a full pool with an empty queue would shrink under its running jobs.
# Every replica that reports these metrics gives the same figures, hence `max`.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fairshare-agent-sm
spec:
  scaleTargetRef: {name: fairshare-agent-sm}
  minReplicaCount: 1
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: >-
          max(fairshare_runnable_jobs{size="sm"})
          + sum(max by (state) (fairshare_slots{size="sm", state!="idle"}))
        # The slots in a pod.
        threshold: "4"
        # Otherwise a failed scrape reads as no demand.
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fairshare-agent-md
spec:
  scaleTargetRef: {name: fairshare-agent-md}
  minReplicaCount: 0
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: >-
          max(fairshare_runnable_jobs{size="md"})
          + sum(max by (state) (fairshare_slots{size="md", state!="idle"}))
        # The slots in a pod.
        threshold: "2"
        # Otherwise a failed scrape reads as no demand.
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fairshare-agent-lg
spec:
  scaleTargetRef: {name: fairshare-agent-lg}
  minReplicaCount: 0
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: >-
          max(fairshare_runnable_jobs{size="lg"})
          + sum(max by (state) (fairshare_slots{size="lg", state!="idle"}))
        # The slots in a pod.
        threshold: "1"
        # Otherwise a failed scrape reads as no demand.
        ignoreNullValues: "false"
