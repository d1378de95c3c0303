# For people. Bind the first three in a namespace, or across the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "tidemark.clusterMeta" (list . "-tenant") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: {{ quote .Values.rbac.aggregateToView }}
rules:
- {apiGroups: [tidemark.io], resources: [quotaforecasts, usagereports], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "tidemark.clusterMeta" (list . "-quota-admin") | nindent 2 }}
rules:
- {apiGroups: [tidemark.io], resources: [quotaforecasts, usagereports], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [get, list, watch, update, patch, adjust]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "tidemark.clusterMeta" (list . "-break-glass") | nindent 2 }}
rules:
- {apiGroups: [""], resources: [resourcequotas], verbs: [get, list, watch, update, patch, adjust, override]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "tidemark.clusterMeta" (list . "-admin") | nindent 2 }}
rules:
- {apiGroups: [tidemark.io], resources: [quotapolicies, nodepolicies], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [tidemark.io], resources: [quotaforecasts, usagereports, backups], verbs: [get, list, watch]}
- {apiGroups: [tidemark.io], resources: [samples], verbs: [create]}
- {apiGroups: [tidemark.io], resources: [models], verbs: [update]}
