{{- if ne .Values.mode "access" }}
{{- $embedded := include "ipledger.embedded" . }}
{{- if and $embedded (gt (int .Values.replicas) 1) }}{{ fail "replicas: an embedded ledger is on one volume, so it can have only one pod. Set postgres.secretName for more" }}{{ end }}
{{- $config := include "ipledger.config" . | fromJson }}
{{- $postgres := .Values.postgres | default dict }}
{{- $ui := empty (.Values.ui).enabled | ternary dict .Values.ui }}
{{- if and $ui (ne .Values.mode "run") }}{{ fail "ui: only mode run can read the ledger. For the serverless deployment, run \"ipledger ui\" with its config" }}{{ end }}
{{- $uiIsShared := or $ui.tokenSecretName $ui.behindProxy }}
{{- $security := merge (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) .Values.podSecurityContext }}
{{- /* The image's user must be able to write the volume. OpenShift assigns a group itself, and refuses any other. */}}
{{- if and $embedded (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}{{ $_ := merge $security (dict "fsGroup" 65532) }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: ipledger-config, namespace: {{ .Release.Namespace }}}
data:
  ipledger.yaml: | {{- toYaml $config | nindent 4 }}
  {{- with .Values.google.audience }}
  # No secret: it only says where the pod's own token is, and whom to show it to.
  google.json: |
    {
      "type": "external_account",
      "audience": {{ toJson . }},
      "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
      "token_url": "https://sts.googleapis.com/v1/token",
      "credential_source": {"file": "/var/run/google/token"}
    }
  {{- end }}
{{- if $embedded }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ipledger
  namespace: {{ .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.storage.size }}}}
  {{- with .Values.storage.className }}
  storageClassName: {{ . }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: {{ ternary "RollingUpdate" "Recreate" (empty $embedded) }}}
  selector:
    matchLabels: {app.kubernetes.io/name: ipledger}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "ipledger") (.Values.podLabels | default dict) | toJson }}
      annotations: {{ merge (dict "ipledger.io/config" (list $config .Values.google | toJson | sha256sum)) (.Values.podAnnotations | default dict) | toJson }}
    spec:
      serviceAccountName: ipledger
      securityContext: {{ toJson $security }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- range $key := list "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: ipledger
          image: {{ include "ipledger.image" . | quote }}
          {{- if kindIs "map" .Values.image }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          {{- end }}
          args:
            - {{ .Values.mode }}
            - --config=/etc/ipledger/ipledger.yaml
            {{- if not (include "ipledger.hub" .) }}
            - --cluster={{ .Values.cluster }}
            {{- end }}
            - --health=*:8081
            {{- if $uiIsShared }}
            - --ui=*:8080
            - {{ $ui.tokenSecretName | empty | ternary "--ui-behind-proxy" "--ui-token-file=/var/run/ui/token" }}
            {{- $service := printf "ipledger-ui.%s" .Release.Namespace }}
            {{- range concat (list "ipledger-ui" $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service)) ($ui.hosts | default list) }}
            - --ui-host={{ . }}
            {{- end }}
            {{- else if $ui }}
            - --ui=127.0.0.1:8080
            {{- end }}
          env:
            {{- if .Values.google.audience }}
            - {name: GOOGLE_APPLICATION_CREDENTIALS, value: /etc/ipledger/google.json}
            - {name: GOOGLE_CLOUD_PROJECT, value: {{ dig "ledger" "firestore" "project" "" $config | quote }}}
            {{- end }}
            {{- with .Values.deployment }}
            - {name: IPLEDGER_DEPLOYMENT, value: {{ quote . }}}
            {{- end }}
            {{- if $postgres.caSecretName }}
            - {name: PGSSLROOTCERT, value: /var/run/postgres/ca.crt}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: health, containerPort: 8081}{{ if $uiIsShared }}, {name: ui, containerPort: 8080}{{ end }}]
          # A restart cures no stale watch that the pod would not cure itself, and no refusal, so only readiness looks at those.
          readinessProbe: {httpGet: {path: /healthz, port: health}}
          livenessProbe: {httpGet: {path: /livez, port: health}, timeoutSeconds: 5, failureThreshold: 6}
          resources: {{ toJson .Values.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/ipledger, readOnly: true}
            {{- if .Values.google.audience }}
            - {name: google, mountPath: /var/run/google, readOnly: true}
            {{- end }}
            {{- if $embedded }}
            - {name: ledger, mountPath: /var/lib/ipledger}
            {{- end }}
            {{- if or $postgres.secretName $postgres.caSecretName }}
            - {name: postgres, mountPath: /var/run/postgres, readOnly: true}
            {{- end }}
            {{- if .Values.kubeconfigs }}
            - {name: kubeconfigs, mountPath: /var/run/kubeconfigs, readOnly: true}
            {{- end }}
            {{- if $ui.tokenSecretName }}
            - {name: ui, mountPath: /var/run/ui, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: ipledger-config}}
        {{- with .Values.google.audience }}
        - name: google
          projected:
            sources: [{serviceAccountToken: {path: token, expirationSeconds: 3600, audience: {{ printf "https:%s" . | quote }}}}]
        {{- end }}
        {{- if $embedded }}
        - {name: ledger, persistentVolumeClaim: {claimName: ipledger}}
        {{- end }}
        {{- if or $postgres.secretName $postgres.caSecretName }}
        - name: postgres
          projected:
            sources:
              {{- with $postgres.secretName }}
              - secret: {name: {{ quote . }}, items: [{key: {{ $postgres.key | default "url" | quote }}, path: url}]}
              {{- end }}
              {{- with $postgres.caSecretName }}
              - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
              {{- end }}
        {{- end }}
        {{- with .Values.kubeconfigs }}
        # A Secret that is missing stops only its own cluster.
        - name: kubeconfigs
          projected:
            sources:
              {{- range $name, $from := . }}
              - secret: {name: {{ quote $from.secretName }}, optional: true, items: [{key: {{ $from.key | default "kubeconfig" | quote }}, path: {{ quote $name }}}]}
              {{- end }}
        {{- end }}
        {{- with $ui.tokenSecretName }}
        - {name: ui, projected: {sources: [{secret: {name: {{ quote . }}, items: [{key: token, path: token}]}}]}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if $uiIsShared }}
---
apiVersion: v1
kind: Service
metadata: {name: ipledger-ui, namespace: {{ .Release.Namespace }}}
spec:
  selector: {app.kubernetes.io/name: ipledger}
  ports: [{name: http, port: 80, targetPort: ui}]
  # While a cluster is down no pod is ready, and that is when people want to look.
  publishNotReadyAddresses: true
{{- end }}
{{- if and (.Values.podDisruptionBudget).enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ipledger, namespace: {{ .Release.Namespace }}}
spec:
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  # While the API server or the ledger is down no pod is ready, which must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: ipledger}
{{- end }}
{{- end }}
