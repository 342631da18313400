apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [statefulset.yaml, services.yaml, scaling.yaml]
labels:
  - pairs: { app.kubernetes.io/name: weir }
    includeSelectors: true
images:
  # Where you pushed the image that ../Dockerfile builds.
  - { name: weir, newName: registry.example.com/weir, newTag: 0.1.0 }
# Without a hash in the map's name, a change to the file restarts no pod. ../README.md says how to
# reload them.
configMapGenerator:
  - { name: weir, files: [weir.toml], options: { disableNameSuffixHash: true } }
