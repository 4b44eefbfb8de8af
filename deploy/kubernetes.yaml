# Three replicas of tokenweir in front of the pods that are labelled app: qwen. docs/guides/deploy.md has the steps.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tokenweir
data:
  fleet.toml: |
    store = "${STORE_URL}"
    log_format = "json"
    # New requests are taken until the Service has turned away. The two together fit in the grace period.
    shutdown_delay = 10
    shutdown_timeout = 100

    [[models]]
    model = "Qwen/Qwen3-32B"
    names = ["qwen"]
    engines = ["vllm=http://qwen-workers:8000"]

    [[keys]]
    name = "platform"
    secrets = ["${PLATFORM_KEY}"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokenweir
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: tokenweir
  template:
    metadata:
      labels:
        app: tokenweir
    spec:
      automountServiceAccountToken: false
      # A Service named tokenweir would set TOKENWEIR_PORT to a URL.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: tokenweir
      containers:
        - name: tokenweir
          image: tokenweir:0.2.0 # Build it from the Dockerfile, and name your registry here.
          args: [serve, --config, /etc/tokenweir/fleet.toml, --host, 0.0.0.0]
          envFrom:
            - secretRef:
                name: tokenweir
          ports:
            - name: http
              containerPort: 8000
          startupProbe:
            httpGet: { path: /health/live, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The whole folder, since a file that is mounted by subPath never changes.
            - { name: config, mountPath: /etc/tokenweir, readOnly: true }
            - { name: data, mountPath: /data }
      volumes:
        - name: config
          configMap:
            name: tokenweir
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tokenweir
spec:
  selector:
    app: tokenweir
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tokenweir
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: tokenweir
---
# Headless, so that its name has an address for each ready pod, and tokenweir chooses among them.
apiVersion: v1
kind: Service
metadata:
  name: qwen-workers
spec:
  clusterIP: None
  selector:
    app: qwen
  ports:
    - { name: http, port: 8000 }
