# The secret `shop` holds DATABASE_URL, AMQP_URL and KAFKA_URL.
apiVersion: batch/v1
kind: Job
metadata:
  name: shop-setup
spec:
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: setup
          image: shop:0.1.0
          command: ["shop-setup"]
          envFrom:
            - secretRef: { name: shop }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  strategy:
    # A successor is ready before its predecessor is told to stop.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: shop }
  template:
    metadata:
      labels: { app: shop }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      # GRACE_PERIOD in src/config.rs. The notice of 5 s takes the place of a preStop hook.
      terminationGracePeriodSeconds: 45
      containers:
        - name: shop
          image: shop:0.1.0
          envFrom:
            - secretRef: { name: shop }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: grpc, containerPort: 50051 }
            - { name: admin, containerPort: 8081 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /livez, port: admin }
          # After an unclean stop, the pod's status shows the end of the log, with the report.
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: { cpu: 100m, memory: 64Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: { app: shop }
  ports:
    - { name: http, port: 8080, targetPort: http }
    - { name: grpc, port: 50051, targetPort: grpc }
