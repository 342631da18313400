# A StatefulSet only for its volumes: a replica that keeps its indexes need not read the topics
# again after a restart. Replicas are otherwise alike, and a client can resume on any of them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
spec:
  # No `replicas`: the autoscaler owns it.
  serviceName: weir-pods
  podManagementPolicy: Parallel
  minReadySeconds: 10
  persistentVolumeClaimRetentionPolicy: { whenScaled: Retain, whenDeleted: Retain }
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      # Above the preStop sleep plus timeouts.shutdown.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # The links would be variables named WEIR_*, as settings are.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: weir }
      containers:
        - name: weir
          image: weir
          args: [serve, --config, /etc/weir/weir.toml]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: metrics, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          # Not /readyz: a restart does not bring Kafka back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          # weir closes its port on SIGTERM, so the pod must have left the Service by then.
          lifecycle:
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/weir, readOnly: true }
            - { name: keys, mountPath: /etc/weir-keys, readOnly: true }
            - { name: data, mountPath: /var/lib/weir }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: weir } }
        - name: keys
          secret:
            secretName: weir-keys
            items: [{ key: reader, path: reader }, { key: admin, path: admin }]
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
  selector:
    matchLabels: { app.kubernetes.io/name: weir }
