# The name is fixed, since Google's grants are made to it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}, annotations: {{ (.Values.serviceAccount).annotations | toJson }}}
{{- if .Values.functions.token }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ipledger-functions, namespace: {{ .Release.Namespace }}}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: ipledger-functions
  namespace: {{ .Release.Namespace }}
  annotations: {kubernetes.io/service-account.name: ipledger-functions}
{{- end }}

{{- $known := .Files.Get "access.json" | fromJson }}
{{- $pod := dict "kind" "ServiceAccount" "name" "ipledger" "namespace" .Release.Namespace }}
{{- range $function := include "ipledger.functions" . | fromJsonArray }}
{{- $access := index $known $function }}
{{- $actors := list }}
{{- if eq $.Values.mode "run" }}{{ $actors = append $actors $pod }}{{ end }}
{{- if $.Values.functions.token }}
{{- $actors = append $actors (dict "kind" "ServiceAccount" "name" "ipledger-functions" "namespace" $.Release.Namespace) }}
{{- end }}
{{- range index $.Values.functions.users $function }}
{{- $actors = append $actors (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "User" "name" (toString .)) }}
{{- end }}
{{- $name := printf "%s-%s" $.Release.Name $function }}
{{- include "ipledger.grant" (dict "name" (printf "%s-watch" $name) "rules" $access.watch "subjects" (list $pod)) }}
{{- include "ipledger.grant" (dict "name" $name "rules" $access.act "subjects" $actors) }}
{{- end }}
