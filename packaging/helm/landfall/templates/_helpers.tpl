{{- define "landfall.selector" -}}
app.kubernetes.io/name: landfall-agent
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "landfall.checkNamespaces" -}}
{{- if not .Values.namespaces }}
{{- fail "name the namespaces whose pods may be faulted, as in --set 'namespaces={etcd}'" }}
{{- end }}
{{- if has "kube-system" .Values.namespaces }}
{{- fail "kube-system holds the cluster itself, so it cannot be faulted: take it out of `namespaces`" }}
{{- end }}
{{- if has .Release.Namespace .Values.namespaces }}
{{- fail (printf "%s would hold the agent itself, so it cannot be faulted: install with --namespace landfall, and keep that out of `namespaces`" .Release.Namespace) }}
{{- end }}
{{- end }}
