apiVersion: apps/v1
kind: Deployment
metadata: {name: simulate, namespace: research}
spec:
  replicas: 8
  selector:
    matchLabels: {app: simulate}
  template:
    metadata:
      labels: {app: simulate}
    spec:
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: research}
spec:
  replicas: 8
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train}
    spec:
      containers:
        - name: main
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {nvidia.com/gpu: 1}
