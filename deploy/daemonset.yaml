# Build the image from deploy/Containerfile, push it to your registry, and name it below.
apiVersion: v1
kind: Namespace
metadata:
  name: jtrace
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: jtrace
  namespace: jtrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: jtrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: jtrace
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9753"
    spec:
      hostPID: true # for phases, network bytes and the users of GPUs
      # runtimeClassName: nvidia # on nodes with NVIDIA GPUs, unless that runtime is their default
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: jtrace
          image: registry.invalid/jtrace:0.1.0
          args: [serve, --listen, "0.0.0.0:9753", --sysfs, /host/sys, --host-root, /host]
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE),service.instance.id=$(NODE)
            # NVIDIA's runtime then brings in NVML and every GPU, without reserving any.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: utility }
          ports:
            - name: metrics
              containerPort: 9753
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests: { cpu: 20m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            # Runtimes' seccomp, AppArmor and SELinux profiles differ, and can each refuse BPF or
            # a look into other containers. docs/containers.md lists the least that is needed.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: sys, mountPath: /host/sys, readOnly: true }
            - { name: pod-names, mountPath: /host/var/log/pods, readOnly: true }
            - { name: container-names, mountPath: /host/var/log/containers, readOnly: true }
      volumes:
        - { name: sys, hostPath: { path: /sys, type: Directory } }
        - { name: pod-names, hostPath: { path: /var/log/pods, type: Directory } }
        - { name: container-names, hostPath: { path: /var/log/containers, type: Directory } }
---
# Fine-grained energy is a side channel, so other pods are kept out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: jtrace
  namespace: jtrace
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: metrics
