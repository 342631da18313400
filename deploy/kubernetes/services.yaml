# Point your ingress here. It needs the settings that ../nginx.conf shows.
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  ports:
    - { name: http, port: 80, targetPort: http }
---
# Names each pod for Prometheus, which must also see those that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: weir-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - { name: metrics, port: 9090, targetPort: metrics }
