{{- $monitoring := eq .Values.mode "access" | ternary dict .Values.monitoring }}
{{- if $monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  name: ipledger
  namespace: {{ .Release.Namespace }}
  labels: {app.kubernetes.io/name: ipledger}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: ipledger}
  ports: [{name: health, port: 8081, targetPort: health}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}, labels: {{ toJson $monitoring.labels }}}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: ipledger}
  endpoints: [{port: health, path: /metrics, honorLabels: true}]
{{- end }}
{{- if $monitoring.rules }}
{{- $alerts := .Files.Get "alerts.yaml"
  | replace "SELECTOR" (printf "job=\"ipledger\", namespace=\"%s\"" .Release.Namespace)
  | replace "POOL_FULL_PERCENT" (toString $monitoring.poolFullPercent)
  | replace "LONG_WAIT_SECONDS" (toString $monitoring.longWaitSeconds)
  | fromYaml }}
{{- $deployment := .Values.deployment | default .Release.Name }}
{{- $labels := dict "severity" "warning" "deployment" $deployment }}
{{- /* Where one pod serves several clusters, an alert keeps the cluster of its series. */}}
{{- if not (or (include "ipledger.hub" .) (hasKey (include "ipledger.cluster" . | fromJson) "discover")) }}{{ $_ := set $labels "cluster" .Values.cluster }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}, labels: {{ toJson $monitoring.labels }}}
spec:
  groups:
    - name: ipledger
      rules:
        {{- range $name, $alert := $alerts }}
        {{- if $alert.expr }}
        - alert: Ipledger{{ $name }}
          expr: {{ toJson $alert.expr }}
          for: {{ $alert.for | default "0m" }}
          labels: {{ toJson $labels }}
          annotations:
            summary: {{ printf "%s: %s" $deployment $alert.title | quote }}
            description: {{ quote $alert.advice }}
            runbook_url: {{ printf "%s#%s" $monitoring.runbookUrl $alert.runbook | quote }}
        {{- end }}
        {{- end }}
{{- end }}
{{- if $monitoring.dashboard }}
{{- $panels := list }}
{{- range $i, $panel := (.Files.Get "dashboard.yaml" | fromYaml).panels }}
{{- $panels = append $panels (dict
  "id" (add1 $i) "type" "timeseries" "title" $panel.title
  "gridPos" (dict "w" 12 "h" 8 "x" (mul 12 (mod $i 2)) "y" (mul 8 (div $i 2)))
  "datasource" (dict "type" "prometheus" "uid" "${datasource}")
  "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0))
  "targets" (list (dict "refId" "A" "expr" $panel.expr "legendFormat" $panel.legend))) }}
{{- end }}
{{- $variables := list
  (dict "name" "datasource" "type" "datasource" "query" "prometheus")
  (dict "name" "cluster" "type" "query" "query" "label_values(ipledger_watches_fresh, cluster)" "refresh" 2
    "datasource" (dict "type" "prometheus" "uid" "${datasource}") "multi" true "includeAll" true "allValue" ".*") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ipledger-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $monitoring.labels | toJson }}
data:
  ipledger.json: {{ dict "uid" "ipledger" "title" "ipledger" "schemaVersion" 39 "time" (dict "from" "now-6h" "to" "now") "templating" (dict "list" $variables) "panels" $panels | toJson | quote }}
{{- end }}
