{{/* This cluster's entry in the config, as JSON. */}}
{{- define "ipledger.cluster" -}}
{{- $found := dict -}}
{{- range .Values.config.clusters -}}
{{- if eq .name $.Values.cluster }}{{ $found = . }}{{ end -}}
{{- end -}}
{{- if not $found }}{{ fail (printf "config.clusters has no cluster named %q: set `cluster` and `config`" .Values.cluster) }}{{ end -}}
{{- if not (has .Values.mode (list "forward" "run")) }}{{ fail "mode must be forward or run" }}{{ end -}}
{{- if and (eq .Values.mode "forward") (not $found.topic) }}{{ fail (printf "cluster %q has no topic: mode forward needs one, and mode run does not" .Values.cluster) }}{{ end -}}
{{- toJson $found -}}
{{- end -}}

{{/* The functions that run in this cluster, as a JSON list: those that the config names, and those that are on by default. */}}
{{- define "ipledger.functions" -}}
{{- $known := .Files.Get "access.json" | fromJson -}}
{{- $named := (include "ipledger.cluster" . | fromJson).functions | default dict -}}
{{- $running := list -}}
{{- range $function, $settings := $named -}}
{{- $holds := (required (printf "there is no function named %q" $function) (index $known $function)).holds -}}
{{- if ne (toJson $settings) "false" -}}
{{- $running = append $running $function -}}
{{- range $other, $its := $known -}}
{{- if and $its.isOnByDefault (eq $its.holds $holds) (not (hasKey $named $other)) }}{{ $running = append $running $other }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $running | uniq | sortAlpha | toJson -}}
{{- end -}}

{{- define "ipledger.embedded" -}}
{{- if and (eq .Values.mode "run") (not (dig "ledger" "firestore" false .Values.config)) }}true{{ end -}}
{{- end -}}

{{- define "ipledger.image" -}}
{{- $image := required "set `image` to the image that you built from the Dockerfile" .Values.image -}}
{{- if kindIs "string" $image }}{{ $image }}{{ else -}}
{{- if not (or $image.tag $image.digest) }}{{ fail "set image.tag or image.digest" }}{{ end -}}
{{- with $image.registry }}{{ . }}/{{ end }}{{ $image.repository }}
{{- /* YAML makes a float of a tag such as 20260301, which would be printed with an exponent. */}}
{{- with $image.tag }}:{{ kindIs "string" . | ternary . (int64 .) }}{{ end }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end -}}

{{/* A ClusterRole and its binding. */}}
{{- define "ipledger.grant" -}}
{{- if and .rules .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .name }}}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .name }}}
subjects: {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end -}}
