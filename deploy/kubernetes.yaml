# A cluster of two GPU workers for the Dask operator, and the policy that closes it to other pods.
# Set `image` to your build of deploy/Dockerfile, and `claimName` to the volume with your data.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: mgreduce
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: &image registry.example.com/mgreduce:0.1.0
          args: [dask, scheduler]
          env:
            - {name: DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT, value: 15m}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: &mounts
            - {name: data, mountPath: /data, readOnly: true}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: data, readOnly: true}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: mgreduce, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: *image
          # The operator sets both variables.
          args: [dask, cuda, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME)]
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {nvidia.com/gpu: "1", memory: 32Gi}
          volumeMounts: *mounts
      volumes: *volumes
---
# Whoever reaches the scheduler can run code on it. This needs a network plugin that enforces
# policies; with one that does not, every pod can reach the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mgreduce
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: mgreduce}
  policyTypes: [Ingress]
  ingress:
    - from: # The cluster's own pods.
        - podSelector:
            matchLabels: {dask.org/cluster-name: mgreduce}
    - from: # Clients in this namespace, and the operator, which retires workers.
        - podSelector:
            matchLabels: {mgreduce/client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {protocol: TCP, port: 8786}
        - {protocol: TCP, port: 8787}
