# All that the Kubernetes executor needs. It can read no Secret, and create pods in one namespace only.
apiVersion: v1
kind: Namespace
metadata: {name: fairhour}
---
apiVersion: v1
kind: Namespace
metadata: {name: fairhour-jobs}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: executor, namespace: fairhour}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fairhour-executor, namespace: fairhour-jobs}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fairhour-executor, namespace: fairhour-jobs}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fairhour-executor}
subjects:
  - {kind: ServiceAccount, name: executor, namespace: fairhour}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fairhour-executor}
rules:
  # Patching is for cordons.
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
  # In every namespace, to count the GPUs that other pods hold.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fairhour-executor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fairhour-executor}
subjects:
  - {kind: ServiceAccount, name: executor, namespace: fairhour}
