{{/* This cluster's entry in the config, as JSON. A hub that serves only other clusters has none. */}}
{{- define "ipledger.cluster" -}}
{{- $found := dict -}}
{{- range .Values.config.clusters -}}
{{- if eq .name $.Values.cluster }}{{ $found = . }}{{ end -}}
{{- end -}}
{{- $isOutside := and (eq .Values.mode "run") (not .Values.cluster) .Values.config.clusters -}}
{{- if not (or $found $isOutside) }}{{ fail (printf "config.clusters has no cluster named %q: set `cluster` and `config`" .Values.cluster) }}{{ end -}}
{{- if eq .Values.mode "forward" -}}
{{- if not $found.topic }}{{ fail (printf "cluster %q has no topic: mode forward needs one, and mode run does not" .Values.cluster) }}{{ end -}}
{{- if hasKey $found "discover" }}{{ fail "discover: only mode run discovers clusters" }}{{ end -}}
{{- if or .Values.kubeconfigs (include "ipledger.postgres" .) }}{{ fail "kubeconfigs and postgres are for mode run: the functions in the cloud use neither" }}{{ end -}}
{{- end -}}
{{- toJson $found -}}
{{- end -}}

{{- define "ipledger.postgres" -}}
{{- if or (.Values.postgres).secretName (.Values.config.ledger).postgres }}true{{ end -}}
{{- end -}}

{{/* The config as the pod reads it, with the paths of its volumes, as JSON. */}}
{{- define "ipledger.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $ledger := $config.ledger | default dict -}}
{{- if include "ipledger.embedded" . }}{{ $_ := set $config "ledger" (merge (dict "path" "/var/lib/ipledger") $ledger) }}{{ end -}}
{{- if and (include "ipledger.postgres" .) (or $ledger.path $ledger.firestore) }}{{ fail "config.ledger: names a folder or Firestore beside PostgreSQL: keep one" }}{{ end -}}
{{- if (.Values.postgres).secretName -}}
{{- $_ := set $ledger "postgres" (dict "urlFile" "/var/run/postgres/url") -}}
{{- $_ := set $config "ledger" $ledger -}}
{{- else if regexMatch "://[^/]*:.*@|[?&]password=" (($ledger.postgres).url | default "") -}}
{{- fail "config.ledger.postgres.url: has a password, which would be written to a ConfigMap: put the URL into a Secret, and set postgres.secretName" -}}
{{- else if and ($ledger.postgres).urlFile (not .Values.extraVolumeMounts) -}}
{{- fail "config.ledger.postgres.urlFile: the pod has no such file: set postgres.secretName" -}}
{{- end -}}
{{- $unused := .Values.kubeconfigs | default dict | deepCopy -}}
{{- range $config.clusters -}}
{{- if hasKey $unused .name -}}
{{- $_ := unset $unused .name -}}
{{- $_ := set . "kubeconfig" (printf "/var/run/kubeconfigs/%s" .name) -}}
{{- $_ := unset . "context" -}}
{{- else if and (eq .name $.Values.cluster) $.Values.kubeconfigs -}}
{{- /* The config may be the one that an operator's commands use. The pod reaches its own cluster with its own account. */ -}}
{{- $_ := unset (unset . "context") "kubeconfig" -}}
{{- end -}}
{{- end -}}
{{- range keys $unused }}{{ fail (printf "kubeconfigs.%s: config.clusters has no cluster of that name" .) }}{{ end -}}
{{- toJson $config -}}
{{- end -}}

{{/* Whether the pod serves every cluster of its config, and not just the one that it runs in. */}}
{{- define "ipledger.hub" -}}
{{- $own := include "ipledger.cluster" . | fromJson -}}
{{- $ownSpaces := append ($own.allowedSpaces | default list) ($own.space | default $own.name) -}}
{{- $isHub := false -}}
{{- $lacksOne := false -}}
{{- range $entry := eq .Values.mode "run" | ternary .Values.config.clusters list -}}
{{- if eq .name $.Values.cluster -}}
{{- else if or (hasKey ($.Values.kubeconfigs | default dict) .name) (and .kubeconfig $.Values.extraVolumeMounts) -}}
{{- $isHub = true -}}
{{- else -}}
{{- $lacksOne = true -}}
{{- $cure := printf "the pod has no kubeconfig for cluster %q: set kubeconfigs.%s.secretName" .name .name -}}
{{- if not $own }}{{ fail (printf "%s, or set `cluster` if the pod runs in that cluster" $cure) }}{{ end -}}
{{- if $.Values.kubeconfigs }}{{ fail $cure }}{{ end -}}
{{- range $space := append (.allowedSpaces | default list) (.space | default .name) -}}
{{- if and (has $space $ownSpaces) (include "ipledger.embedded" $) }}{{ fail (printf "%s. It shares space %q, and no other pod can open an embedded ledger to serve it" $cure $space) }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- if and $isHub (not $lacksOne) }}true{{ end -}}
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
{{- if and (eq .Values.mode "run") (not (.Values.config.ledger).firestore) (not (include "ipledger.postgres" .)) }}true{{ end -}}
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

{{/* A ClusterRole and its binding or, given a namespace, a Role. */}}
{{- define "ipledger.grant" -}}
{{- if and .rules .subjects }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := pick . "name" "namespace" | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ $metadata }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects: {{- toYaml .subjects | nindent 2 }}
{{- end }}
{{- end -}}
