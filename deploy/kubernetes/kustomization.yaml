apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml, services.yaml, scaling.yaml]
labels:
  - pairs: { app.kubernetes.io/name: weir }
    includeSelectors: true
images:
  # Where you pushed the image that ../Dockerfile builds.
  - { name: weir, newName: registry.example.com/weir, newTag: 0.1.0 }
# The map's name holds a hash of the file, so a change to it restarts the pods in turn.
configMapGenerator:
  - { name: weir, files: [weir.toml] }
