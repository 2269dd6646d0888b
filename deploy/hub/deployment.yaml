apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepsight-hub
  namespace: stepsight
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: stepsight-hub
  template:
    metadata:
      labels:
        # The dashboards' NetworkPolicies let in only pods with this label.
        app.kubernetes.io/name: stepsight-hub
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9100"
    spec:
      serviceAccountName: stepsight-hub
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: stepsight-hub
      containers:
        - name: hub
          image: stepsight
          args:
            - hub
            - serve
            - "--host=::" # IPv4 and IPv6
            - --config=/etc/stepsight/hub.toml
            - --data-dir=/tmp/hub
            - --log-format=json
            - --metrics-port=9100
          envFrom:
            - secretRef:
                name: stepsight-hub
          env:
            - name: STEPSIGHT_HUB_IMAGE
              value: stepsight
            # Listed by name, so that a pod waits for them. Without them, each replica would use its own SQLite file.
            - name: STEPSIGHT_HUB_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: stepsight-hub, key: STEPSIGHT_HUB_DATABASE_URL }
            - name: STEPSIGHT_HUB_SECRET_KEY
              valueFrom:
                secretKeyRef: { name: stepsight-hub, key: STEPSIGHT_HUB_SECRET_KEY }
          ports:
            - { name: http, containerPort: 6100 }
            - { name: metrics, containerPort: 9100 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { cpu: "2", memory: 1Gi }
          # It listens only once the database is migrated.
          startupProbe:
            httpGet: { path: /livez, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /livez, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive for a moment after a pod has left its Service.
            preStop:
              exec:
                command: [python, -c, "import time; time.sleep(3)"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/stepsight, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: stepsight-hub
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepsight-hub
  namespace: stepsight
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: stepsight-hub
