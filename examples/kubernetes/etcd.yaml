# Three etcd members to test. Make their image, and load it on your nodes:
#
#   packaging/image/build --name etcd:test etcd etcdctl busybox
#
# The cluster needs no DNS: each member has a Service, whose address the kubelet gives to every pod.
apiVersion: v1
kind: Namespace
metadata:
  name: etcd
---
apiVersion: v1
kind: Service
metadata: {name: member-0, namespace: etcd}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-0}
  publishNotReadyAddresses: true
  ports: [{name: peer, port: 2380}, {name: client, port: 2379}]
---
apiVersion: v1
kind: Service
metadata: {name: member-1, namespace: etcd}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-1}
  publishNotReadyAddresses: true
  ports: [{name: peer, port: 2380}, {name: client, port: 2379}]
---
apiVersion: v1
kind: Service
metadata: {name: member-2, namespace: etcd}
spec:
  selector: {statefulset.kubernetes.io/pod-name: etcd-2}
  publishNotReadyAddresses: true
  ports: [{name: peer, port: 2380}, {name: client, port: 2379}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: etcd}
spec:
  replicas: 3
  # No member is ready until a second one runs.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: etcd}
  template:
    metadata:
      labels: {app: etcd}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
        - name: etcd
          image: etcd:test
          # The timeouts suit an emulated node.
          command:
            - sh
            - -euc
            - |
              eval "address=\$MEMBER_${POD#etcd-}_SERVICE_HOST"
              exec etcd --name "$POD" --data-dir /data/etcd --logger zap \
                --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls "http://$address:2379" \
                --listen-peer-urls http://0.0.0.0:2380 --initial-advertise-peer-urls "http://$address:2380" \
                --initial-cluster "etcd-0=http://$MEMBER_0_SERVICE_HOST:2380,etcd-1=http://$MEMBER_1_SERVICE_HOST:2380,etcd-2=http://$MEMBER_2_SERVICE_HOST:2380" \
                --heartbeat-interval 500 --election-timeout 3000 --pre-vote
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          # Without a request, a member gets only the CPU that a restart of another leaves over.
          resources:
            requests: {cpu: 50m}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
          # This stops once it has passed, so that no probe meets a fault.
          startupProbe:
            httpGet: {path: /health, port: client}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          volumeMounts:
            - {name: data, mountPath: /data, subPathExpr: $(POD)}
      # The data outlives a pod, but stays on its node. With several nodes, use volumeClaimTemplates.
      volumes:
        - name: data
          hostPath: {path: /var/lib/landfall-example-etcd, type: DirectoryOrCreate}
