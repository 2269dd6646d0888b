# The base. docs/kubernetes.md shows the overlay that gives it your image and config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - access
  - hub/deployment.yaml
  - hub/service.yaml
configMapGenerator:
  # Its name follows its content, so a new config restarts the replicas one by one.
  - name: stepsight-hub
    namespace: stepsight
    files:
      - hub/hub.toml
configurations:
  - hub/images.yaml
