apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "perfcomp.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "perfcomp.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A store takes one daemon at a time.
      maxSurge: 0
      maxUnavailable: {{ .Values.maxUnavailable | toJson }}
  template:
    metadata:
      labels:
        {{- merge (include "perfcomp.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := dict
        "checksum/config" (include (print .Template.BasePath "/configmap.yaml") . | sha256sum)
        "kubectl.kubernetes.io/default-container" "client"
        "prometheus.io/scrape" "true"
        "prometheus.io/port" (toString .Values.metrics.port) }}
      annotations:
        {{- mergeOverwrite $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      hostPID: true
      serviceAccountName: {{ include "perfcomp.name" . | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ .Values.imagePullSecrets | toJson }}
      nodeSelector: {{ .Values.nodeSelector | toJson }}
      affinity: {{ .Values.affinity | toJson }}
      tolerations: {{ .Values.tolerations | toJson }}
      # The ids are the image's. With hostPID, a process can reach any other that has the same ids,
      # so they are ones that other images do not use.
      securityContext:
        # For the sandbox, which containerd refuses to give a group without a user.
        runAsUser: 60873
        runAsGroup: 60870
        seLinuxOptions:
          type: spc_t
      initContainers:
        # The kubelet makes these folders for root alone to write, and for all to read.
        - name: folders
          {{- include "perfcomp.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              chgrp perfcomp /var/lib/perfcomp /var/lib/perfcomp-ship
              chmod 750 /var/lib/perfcomp
              chmod 770 /var/lib/perfcomp-ship
          securityContext:
            {{- include "perfcomp.confined" 0 | nindent 12 }}
          resources:
            requests: {cpu: 5m, memory: 16Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfcomp}
            - {name: ship-state, mountPath: /var/lib/perfcomp-ship}
      containers:
        - name: daemon
          {{- include "perfcomp.image" . | nindent 10 }}
          command: [perfcompd]
          env:
            - name: PERFCOMP_HOSTNAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            # Kubernetes gives capabilities to no other user.
            runAsUser: 0
            privileged: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - CHECKPOINT_RESTORE
                - DAC_READ_SEARCH
                - IPC_LOCK
                - PERFMON
                - SYSLOG
                - SYS_PTRACE
                {{- if .Values.daemon.sysAdmin }}
                - SYS_ADMIN
                {{- end }}
            # The runtimes' own profiles forbid perf_event_open, bpf or reading other processes.
            seccompProfile:
              type: Unconfined
            appArmorProfile:
              type: Unconfined
          # Repairing a large store after a crash takes a while.
          startupProbe:
            exec: {command: [perfctl, status, --json]}
            periodSeconds: 5
            timeoutSeconds: 15
            failureThreshold: 60
          livenessProbe:
            exec: {command: [perfctl, status, --json]}
            periodSeconds: 60
            timeoutSeconds: 30
          {{- if .Values.daemon.defaultSession }}
          readinessProbe:
            exec: {command: [perfctl, status, --check]}
            periodSeconds: 30
            timeoutSeconds: 15
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ .Values.daemon.resources | toJson }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfcomp}
            - {name: socket, mountPath: /run/perfcomp}
            - {name: daemon-config, mountPath: /etc/perfcomp, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: pod-names, mountPath: /var/log/pods, readOnly: true}
        # Queries run here, so that one which runs out of memory does not take the daemon with it.
        - name: client
          {{- include "perfcomp.image" . | nindent 10 }}
          command: [perfctl, metrics, --listen, "[$(POD_IP)]:{{ .Values.metrics.port }}"]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: TMPDIR, value: /tmp}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          securityContext:
            {{- include "perfcomp.confined" 60872 | nindent 12 }}
          livenessProbe:
            tcpSocket: {port: metrics}
            initialDelaySeconds: 10
            periodSeconds: 60
            timeoutSeconds: 15
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ .Values.client.resources | toJson }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfcomp, readOnly: true}
            - {name: ship-state, mountPath: /var/lib/perfcomp-ship, readOnly: true}
            - {name: socket, mountPath: /run/perfcomp, readOnly: true}
            - {name: client-tmp, mountPath: /tmp}
        {{- if .Values.shipper.config }}
        # No probe: a restart does not help against an outage, and the metrics show the lag.
        - name: shipper
          {{- include "perfcomp.image" . | nindent 10 }}
          command: [perfcomp-ship, --store, /var/lib/perfcomp]
          env:
            - {name: CREDENTIALS_DIRECTORY, value: /etc/credstore}
            - {name: TMPDIR, value: /tmp}
            {{- range .Values.shipper.env }}
            - {{ toJson . }}
            {{- end }}
          securityContext:
            {{- include "perfcomp.confined" 60871 | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ .Values.shipper.resources | toJson }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/perfcomp, readOnly: true}
            - {name: ship-state, mountPath: /var/lib/perfcomp-ship}
            - {name: shipper-config, mountPath: /etc/perfcomp, readOnly: true}
            - {name: shipper-tmp, mountPath: /tmp}
            {{- if .Values.shipper.secret }}
            - {name: keys, mountPath: /etc/credstore, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        - name: store
          hostPath: {path: {{ print .Values.hostPath "/store" | clean | quote }}, type: DirectoryOrCreate}
        - name: ship-state
          hostPath: {path: {{ print .Values.hostPath "/ship" | clean | quote }}, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: machine-id
          hostPath: {path: /etc/machine-id, type: File}
        # Only the names of its folders are read. That takes no rights in the API.
        - name: pod-names
          hostPath: {path: /var/log/pods, type: Directory}
        - name: socket
          emptyDir: {}
        - name: client-tmp
          emptyDir: {}
        - name: daemon-config
          configMap:
            name: {{ include "perfcomp.name" . | quote }}
            items:
              - {key: perfcompd.conf, path: perfcompd.conf}
              - {key: values.conf, path: perfcompd.conf.d/values.conf}
        {{- if .Values.shipper.config }}
        - name: shipper-tmp
          emptyDir: {}
        - name: shipper-config
          configMap:
            name: {{ include "perfcomp.name" . | quote }}
            items:
              - {key: ship.conf, path: ship.conf}
        {{- with .Values.shipper.secret }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- end }}
