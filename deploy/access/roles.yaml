# Bound in each workspace's namespace, and nowhere else.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stepsight-workspace
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A pod owns its Secret, so the cluster removes it.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Only an event says why a volume does not mount.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [create, delete, list, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete, list, patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
---
# A quota can tell a pool's pods from others only by their class, so each pool needs classes of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stepsight-cluster
rules:
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stepsight-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: stepsight-cluster
subjects:
  - kind: ServiceAccount
    name: stepsight-hub
    namespace: stepsight
