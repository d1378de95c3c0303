{{- if .Values.observe.enabled }}
apiVersion: tidemark.io/v1alpha1
kind: QuotaPolicy
metadata: {{- include "tidemark.clusterMeta" (list . "-observe") | nindent 2 }}
spec:
  namespaceSelector: {}
  mode: Observe
  priority: -1000
  quota: {}
{{- end }}
