apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: weir
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: weir }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 70 }
  behavior:
    # A new replica is busy building its indexes at first, and takes over no open response,
    # so the average falls slowly.
    scaleUp:
      stabilizationWindowSeconds: 120
      policies: [{ type: Pods, value: 2, periodSeconds: 300 }]
    # Each replica that goes makes all of its clients reconnect.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  # While Kafka is away no pod is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: weir }
