# The namespaces whose pods may be faulted. Give at least one. Each must exist if there are testers.
namespaces: []

# Who may run tests, as the subjects of a RoleBinding: [{kind: Group, name: testers}].
# A tester can run any command in the agent's pods, and so is root on the nodes in effect.
testers: []

# packaging/image/build makes the image.
image:
  repository: landfall
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The container runtime's CRI socket on each node.
runtimeSocket: /run/containerd/containerd.sock
# The kubelet's --root-dir.
kubeletRoot: /var/lib/kubelet

# An agent that is starved lets its faults lapse, so ask for CPU and set no limit on it.
resources:
  requests: {cpu: 200m, memory: 128Mi}

# Pods on a node without an agent cannot be faulted.
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
