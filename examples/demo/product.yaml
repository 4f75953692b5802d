apiVersion: apps/v1
kind: Deployment
metadata: {name: api, namespace: product}
spec:
  replicas: 1
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 4}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: model, namespace: product}
spec:
  replicas: 1
  selector:
    matchLabels: {app: model}
  template:
    metadata:
      labels: {app: model}
    spec:
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 4}
