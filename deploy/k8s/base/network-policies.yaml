# Other namespaces are let in by a label: fairshare/client=true or fairshare/monitoring=true.
# Each pod may do only what the policies that select it allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {fairshare/monitoring: "true"}
      ports: [{port: 9464}]
  egress:
    # To any address, because a node's own DNS cache is not a pod.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # OTLP.
    - to:
        - namespaceSelector:
            matchLabels: {fairshare/monitoring: "true"}
      ports: [{port: 4318}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare-database
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [api, dispatcher, reaper, migrate]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare-api
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare, app.kubernetes.io/component: api}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {fairshare/client: "true"}
      ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare-dispatcher
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare, app.kubernetes.io/component: dispatcher}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: fairshare, app.kubernetes.io/component: agent}
      ports: [{port: 7443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare-agent
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare, app.kubernetes.io/component: agent}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: fairshare, app.kubernetes.io/component: dispatcher}
      ports: [{port: 7443}]
---
# Webhooks, `prepare_url`, image pulls, and jobs whose type names a network: your own applications and the
# public internet, but not the rest of the cluster, the nodes or a cloud's metadata service.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fairshare-outside
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fairshare}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [api, agent]}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {fairshare/client: "true"}
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
