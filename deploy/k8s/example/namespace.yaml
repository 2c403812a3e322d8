apiVersion: v1
kind: Namespace
metadata:
  name: fairshare
  labels:
    # For the agents' engine and their view of the node's cgroups. Every other pod meets `restricted`.
    pod-security.kubernetes.io/enforce: privileged
