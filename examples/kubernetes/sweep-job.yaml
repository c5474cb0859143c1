# A sweep of Redis in two shards. Each pod starts a lab of its own, and needs no agent on its node.
# Make the image, and load it on your nodes:
#
#   packaging/image/build --name sweep:test landfall redis-server redis-check-aof busybox
#
# When the Job has ended, fetch the shards' folders and merge them:
#
#   kubectl --namespace sweep cp results:/results shards
#   landfall report shards/* --out merged
apiVersion: v1
kind: Namespace
metadata:
  name: sweep
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: results, namespace: sweep}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plan, namespace: sweep}
data:
  # The load and the time limits suit an emulated node.
  plan.toml: |
    format = 1
    title = "Redis with an append-only file"

    [cluster]
    nodes = 1
    needs = ["redis-server", "redis-check-aof"]
    start = ["sh", "-c", '''
      [ ! -e appendonlydir ] || echo y | redis-check-aof --fix appendonlydir/*.manifest
      exec redis-server --bind "$0" --protected-mode no --save "" --appendonly yes --appendfsync always
    ''', "{ip}"]
    ready_within = "60s"

    [[claim]]
    id = "C1"
    category = "durability"
    text = "An acknowledged write is never lost."

    [[scenario]]
    id = "S1"
    name = "always"
    falsifies = ["C1"]
    workload = { driver = "redis", model = "set", clients = 2, rate = 20 }
    checkers = ["no-lost-ack"]
    recover_within = "30s"
    budget.smoke = { duration = "3s" }
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, namespace: sweep}
spec:
  completionMode: Indexed
  # Keep these two and SHARDS equal.
  completions: 2
  parallelism: 2
  # A shard that fails is not run again, and does not stop the others. The merged report names it.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      # Shards on one node would starve each other, so they take turns there.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {batch.kubernetes.io/job-name: sweep}
      containers:
        - name: shard
          image: sweep:test
          # A shard exits with 1 for a finding, and otherwise with 3. The merged report has the verdict.
          command:
            - sh
            - -c
            - |
              shard=$((JOB_COMPLETION_INDEX + 1))
              landfall sweep /plan/plan.toml --shard "$shard/$SHARDS" --budget "$BUDGET" --out "/results/$shard"
              case $? in 0 | 1 | 3) ;; *) exit 2 ;; esac
          env:
            - {name: SHARDS, value: "2"}
            - {name: BUDGET, value: 3m}
          resources:
            requests: {cpu: 500m}
          # A lab is made of cgroups, namespaces, kernel programs and FUSE mounts.
          securityContext: {privileged: true}
          volumeMounts:
            - {name: plan, mountPath: /plan}
            - {name: results, mountPath: /results}
            - {name: labs, mountPath: /var/tmp}
      volumes:
        - {name: plan, configMap: {name: plan}}
        - {name: results, persistentVolumeClaim: {claimName: results}}
        # The labs' data goes on the node's disk, and not on the container's overlay.
        - {name: labs, emptyDir: {}}
---
# `kubectl cp` needs a pod that still runs.
apiVersion: v1
kind: Pod
metadata: {name: results, namespace: sweep}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: results
      image: sweep:test
      command: [sleep, "2147483647"]
      volumeMounts:
        - {name: results, mountPath: /results, readOnly: true}
  volumes:
    - {name: results, persistentVolumeClaim: {claimName: results}}
