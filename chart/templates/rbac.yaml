apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tidemark.meta" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "tidemark.clusterMeta" (list . "") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [get, list, watch, create, patch, delete]}
# `create` in the core group is for an older replica, during a rolling upgrade.
- {apiGroups: [""], resources: [events], verbs: [list, watch, create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods, nodes], verbs: [list]}
# `patch` is for the annotation that wakes a workload after a raise.
- {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch, patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch, patch]}
- {apiGroups: [tidemark.io], resources: [quotapolicies, nodepolicies], verbs: [list, watch]}
- {apiGroups: [tidemark.io], resources: [quotaforecasts], verbs: [get, list, watch, create, delete]}
- {apiGroups: [tidemark.io], resources: [quotapolicies/status, nodepolicies/status, quotaforecasts/status], verbs: [patch]}
- {apiGroups: [tidemark.io], resources: [usagereports], verbs: [create, patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if .Values.webhook.enabled }}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [create]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], resourceNames: [tidemark-webhook], verbs: [get, update]}
{{- end }}
{{- if .Values.rbac.nodes }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [nodes/status, pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "tidemark.clusterMeta" (list . "") | nindent 2 }}
{{ include "tidemark.binding" (list . "ClusterRole" "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "tidemark.meta" (list . "") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [tidemark-replicas, tidemark-webhook], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tidemark, tidemark-replicas], verbs: [get, update, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "tidemark.meta" (list . "") | nindent 2 }}
{{ include "tidemark.binding" (list . "Role" "") }}
