{{- include "landfall.checkNamespaces" . }}
{{- $pods := printf "%s/pods" .Values.kubeletRoot | clean }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: landfall-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "landfall.selector" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "landfall.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "landfall.selector" . | nindent 8 }}
    spec:
      # The agent never talks to the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The runtime and the kernel programs name processes by the node's ids.
      hostPID: true
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: agent
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - landfall-agent
            - serve
            {{- range .Values.namespaces }}
            - --pods-in={{ . }}
            {{- end }}
            - {{ printf "--cri=/run/cri/%s" (base .Values.runtimeSocket) | quote }}
            - --audit-log=/var/log/landfall/agent.jsonl
          resources: {{ toJson .Values.resources }}
          # The pod is ready once the agent listens. Unlike a readiness probe, this one then stops, and
          # so does not fill the audit log.
          startupProbe:
            exec:
              command: [landfall-agent, bridge]
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 60
          securityContext:
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add:
                # To enter a pod's namespaces, and to load and attach kernel programs.
                - SYS_ADMIN
                # To hook a pod's interfaces, and to make the TAP device that delays packets.
                - NET_ADMIN
                # To wake an idle connection that is to be reset.
                - NET_RAW
                # To read another process's namespaces, files and memory, and to trace it.
                - SYS_PTRACE
                # To signal the processes of other users.
                - KILL
                # To read and damage the files of other users.
                - DAC_OVERRIDE
                # The loader hides the kernel's types from itself, which saves most of a load's time.
                - SYS_CHROOT
                # A target waits for the threads that forward its packets and trace it, so they go first.
                - SYS_NICE
            seccompProfile:
              type: RuntimeDefault
            # The runtime's profile forbids tracing and signalling a process that has another profile.
            appArmorProfile:
              type: Unconfined
          volumeMounts:
            - {name: runtime, mountPath: /run/cri, mountPropagation: HostToContainer}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: tun, mountPath: /dev/net/tun}
            - {name: journal, mountPath: /run/landfall}
            - {name: audit, mountPath: /var/log/landfall}
            - {name: logs, mountPath: /var/log/pods, readOnly: true}
            - {name: pods, mountPath: {{ quote $pods }}, mountPropagation: HostToContainer}
      volumes:
        # To find a pod's containers. It is the socket's folder, since each start makes a new socket.
        - name: runtime
          hostPath: {path: {{ dir .Values.runtimeSocket | quote }}, type: Directory}
        # To aim at a container, and to freeze, limit and kill it.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # Delayed packets wait behind a TAP device.
        - name: tun
          hostPath: {path: /dev/net/tun, type: CharDevice}
        # So that the next agent undoes what a killed one left.
        - name: journal
          hostPath: {path: /run/landfall, type: DirectoryOrCreate}
        # So that the audit log outlives the pod.
        - name: audit
          hostPath: {path: /var/log/landfall, type: DirectoryOrCreate}
        # To collect a pod's output across restarts.
        - name: logs
          hostPath: {path: /var/log/pods, type: Directory}
        # To reach a pod's volumes, also those that are mounted after the agent has started.
        - name: pods
          hostPath: {path: {{ quote $pods }}, type: Directory}
