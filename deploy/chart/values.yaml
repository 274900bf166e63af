image:
  # Required: where you have put the image that scripts/image builds.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The node's folder for the store and the shipper's progress. Uninstalling leaves it.
hostPath: /var/lib/perfcomp-pod

daemon:
  # Record the whole node, as the session "default".
  defaultSession: true
  # Text in the form of perfcompd.conf(5). It adds to the chart's own settings, and overrides them.
  config: ""
  # For kernels with perf_event_paranoid=3, such as Debian's. Elsewhere the daemon gives it up.
  sysAdmin: true
  # No limit on CPU: a daemon that is held back loses samples.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 3Gi}

# The container that serves the metrics, and in which `kubectl exec` runs queries.
client:
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 2Gi}

metrics:
  port: 9464
  # For the Prometheus operator. The pods also have the prometheus.io annotations.
  podMonitor:
    enabled: false
    labels: {}

shipper:
  # Text in the form of ship.conf; see perfcomp-ship(8). Without it, no shipper runs.
  config: ""
  # The name of a Secret, which becomes the shipper's /etc/credstore.
  secret: ""
  env: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}

# The account has no rights. It is there for a cloud's annotations.
serviceAccount:
  annotations: {}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
maxUnavailable: 10%
