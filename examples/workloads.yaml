apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: app
        image: example.com/web
        resources: {requests: {cpu: "1", memory: 1Gi}, limits: {memory: 2Gi}}
      - name: proxy
        image: example.com/proxy
        resources: {requests: {cpu: 150m, memory: 64Mi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers:
      - name: app
        image: example.com/search
        resources: {requests: {cpu: "1", memory: 1Gi}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: search, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: search}
  minReplicas: 2
  maxReplicas: 6
---
apiVersion: v1
kind: LimitRange
metadata: {name: floor, namespace: shop}
spec:
  limits:
  - {type: Container, min: {cpu: 100m}}
