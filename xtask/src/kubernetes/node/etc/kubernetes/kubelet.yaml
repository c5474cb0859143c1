apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
tlsCertFile: /etc/kubernetes/certificate.pem
tlsPrivateKeyFile: /etc/kubernetes/key.pem
authentication:
  x509: {clientCAFile: /etc/kubernetes/certificate.pem}
  webhook: {enabled: false}
# Only the API server has the certificate, and it has checked the user's rights.
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
# A container that a test has killed comes back at once.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
# The rest spares the emulated CPU.
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 30s
nodeLeaseDurationSeconds: 240
volumeStatsAggPeriod: 1h
containerLogMonitorInterval: 1m
cpuManagerReconcilePeriod: 1h
