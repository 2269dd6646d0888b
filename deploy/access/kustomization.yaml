# The hub's account and rights. Every cluster that runs dashboards needs them, whether or not it runs the hub.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - account.yaml
  - roles.yaml
