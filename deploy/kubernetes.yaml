# A TLS cluster of two GPU workers for the Dask operator. Only a pod with the Secret can use it.
# Make the Secret `mgreduce-tls` as docs/deployment.md shows. Set `image` to your build of
# deploy/Dockerfile, and `claimName` to the volume with your data.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mgreduce
data:
  # The HTTP ports have no login, so they serve only the health check.
  dask.yaml: |
    distributed:
      comm:
        require-encryption: true
        tls:
          ca-file: /tls/ca.pem
          scheduler: &member {cert: /tls/member.pem, key: /tls/member.key}
          worker: *member
          client: *member
      scheduler:
        no-workers-timeout: 15m
        http: {routes: [distributed.http.health]}
      worker:
        http: {routes: [distributed.http.health]}
---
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
          image: &image registry.example.com/mgreduce:0.2.0
          args: [dask, scheduler, --protocol, tls, --no-dashboard]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts: &mounts
            - {name: data, mountPath: /data, readOnly: true}
            - {name: settings, mountPath: /etc/dask, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes: &volumes
        - name: data
          persistentVolumeClaim: {claimName: data, readOnly: true}
        - name: settings
          configMap: {name: mgreduce}
        - name: tls
          secret: {secretName: mgreduce-tls}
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
          # The operator sets the name. The address that it would set begins tcp://.
          args: [dask, cuda, worker, $(DASK_SCHEDULER_ADDRESS), --name, $(DASK_WORKER_NAME), --no-dashboard,
                 --preload, mgreduce.execute.spilling]
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://mgreduce-scheduler:8786"}
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {nvidia.com/gpu: "1", memory: 32Gi}
          volumeMounts: *mounts
      volumes: *volumes
---
# A second barrier, where the network plugin enforces policies.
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
    - from: # Clients in this namespace, and the operator, which would otherwise wait to be refused.
        - podSelector:
            matchLabels: {mgreduce/client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {protocol: TCP, port: 8786}
        - {protocol: TCP, port: 8787}
