{{- $isAccess := eq .Values.mode "access" }}
{{- if not $isAccess }}
# The name is fixed, since Google's grants are made to it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}, annotations: {{ (.Values.serviceAccount).annotations | toJson }}}
{{- end }}
{{- if or .Values.functions.token $isAccess }}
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
{{- $watcher := dict "kind" "ServiceAccount" "name" ($isAccess | ternary "ipledger-functions" "ipledger") "namespace" .Release.Namespace }}
{{- range $function := include "ipledger.functions" . | fromJsonArray }}
{{- $access := index $known $function }}
{{- $settings := index ((include "ipledger.cluster" $ | fromJson).functions | default dict) $function }}
{{- range $switch, $rules := $access.switches }}
{{- if and (kindIs "map" $settings) (eq (toJson (index $settings $switch)) "true") }}{{ $access = $rules }}{{ end }}
{{- end }}
{{- $actors := list }}
{{- if ne $.Values.mode "forward" }}{{ $actors = append $actors $watcher }}{{ end }}
{{- if and $.Values.functions.token (not $isAccess) }}
{{- $actors = append $actors (dict "kind" "ServiceAccount" "name" "ipledger-functions" "namespace" $.Release.Namespace) }}
{{- end }}
{{- range index $.Values.functions.users $function }}
{{- $actors = append $actors (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "User" "name" (toString .)) }}
{{- end }}
{{- $name := printf "%s-%s" $.Release.Name $function }}
{{- include "ipledger.grant" (dict "name" (printf "%s-watch" $name) "rules" $access.watch "subjects" (list $watcher)) }}
{{- include "ipledger.grant" (dict "name" $name "rules" $access.act "subjects" $actors) }}
{{- end }}

{{- $entry := include "ipledger.cluster" . | fromJson }}
{{- if hasKey $entry "discover" }}
{{- $clusters := dict "apiGroups" (list "cluster.x-k8s.io") "resources" (list "clusters") "verbs" (list "list" "watch") }}
{{- include "ipledger.grant" (dict "name" (printf "%s-discover-watch" .Release.Name) "rules" (list $clusters) "subjects" (list $watcher)) }}
{{- $secrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get") }}
{{- $grant := dict "name" (printf "%s-discover" .Release.Name) "rules" (list $secrets) "subjects" (list $watcher) }}
{{- range ($entry.discover).namespaces | default list | uniq }}
{{- include "ipledger.grant" (merge (dict "namespace" .) $grant) }}
{{- else }}
{{- include "ipledger.grant" $grant }}
{{- end }}
{{- end }}
