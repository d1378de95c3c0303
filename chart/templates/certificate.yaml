{{- if and (include "tidemark.webhook" .) .Values.webhook.certManager.enabled }}
{{- $name := include "tidemark.name" . }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
{{- if not $issuer }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "tidemark.meta" (list . "") | nindent 2 }}
spec: {selfSigned: {}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "tidemark.meta" (list . "-webhook") | nindent 2 }}
spec:
  secretName: {{ $name }}-webhook-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ $issuer | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- end }}
