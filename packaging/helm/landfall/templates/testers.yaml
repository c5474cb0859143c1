{{- if .Values.testers }}
{{- range $namespace := prepend .Values.namespaces .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: landfall-tester
  namespace: {{ quote $namespace }}
rules:
  {{- if eq $namespace $.Release.Namespace }}
  # To find a node's agent, and to talk to it. A WebSocket takes `get`, and SPDY takes `create`.
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  {{- else }}
  # To find the pods under test, and to delete one as a fault.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: landfall-tester
  namespace: {{ quote $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: landfall-tester}
subjects: {{ toJson $.Values.testers }}
{{- end }}
{{- end }}
