# headgate on every node. Set `image`, and then: kubectl apply -f daemonset.yaml
# After an edit of the rules: kubectl -n kube-system rollout restart daemonset/headgate
apiVersion: v1
kind: ConfigMap
metadata: {name: headgate, namespace: kube-system}
data:
  headgate.yaml: |
    interfaces: [default-route]
    protect: on
    # Before you add a limit for each source, list the nodes and load balancers: each of them
    # carries many clients' traffic.
    #allow: [10.0.0.0/16]
    rules: []
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: headgate, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: headgate}
  # A node runs one daemon at a time. The program filters on between two pods.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  minReadySeconds: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: headgate}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: headgate
          image: localhost/headgate:0.3.0
          args: [run, --keep]
          # The runtimes' AppArmor profiles forbid writing under /sys/fs.
          env: [{name: HEADGATE_PIN_DIR, value: /bpffs/headgate}]
          securityContext:
            runAsUser: 0  # The BPF file system is closed to other users.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # `action: respond` also needs SETUID, SETGID and KILL.
            capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON]}
          # The kernel's tables count as the pod's memory; `headgate check` prints their size.
          resources:
            requests: {cpu: 50m, memory: 256Mi}
          # Alive: the daemon answers. Ready: every interface is filtered, and it is not paused.
          startupProbe:
            exec: {command: [headgate, config]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec: {command: [headgate, config]}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            exec: {command: [headgate, status]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: rules, mountPath: /etc/headgate, readOnly: true}
            - {name: bpffs, mountPath: /bpffs}
            - {name: state, mountPath: /var/lib/headgate}
            - {name: run, mountPath: /run/headgate}
      volumes:
        - {name: rules, configMap: {name: headgate}}
        - {name: bpffs, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/headgate, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/headgate, type: DirectoryOrCreate}}
