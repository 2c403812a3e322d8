apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fairshare-self-signed
spec:
  selfSigned: {}
---
# A CA for Fairshare alone: whoever holds a client certificate from it is an agent, and is sent payloads.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fairshare-ca
spec:
  isCA: true
  commonName: Fairshare CA
  secretName: fairshare-ca
  duration: 87600h
  # cert-manager does not reissue the others when the CA is renewed, so its key must stay.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: fairshare-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: fairshare
spec:
  ca: {secretName: fairshare-ca}
---
# Each of these is good for one side only, so that an agent's key cannot pose as a dispatcher.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fairshare-dispatcher
spec:
  commonName: fairshare-dispatcher
  dnsNames: [fairshare-dispatcher]
  usages: [digital signature, server auth]
  secretName: fairshare-dispatcher-tls
  duration: 2160h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {name: fairshare}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: fairshare-agent
spec:
  commonName: agent
  usages: [digital signature, client auth]
  secretName: fairshare-agent-tls
  duration: 2160h
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {name: fairshare}
