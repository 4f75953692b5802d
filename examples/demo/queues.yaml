apiVersion: evenkeel.dev/v1alpha1
kind: Partition
metadata: {name: gpu}
spec:
  nodeLabel: {key: pool, values: [gpu]}
---
apiVersion: evenkeel.dev/v1alpha1
kind: Queue
metadata: {name: research}
spec:
  capacity: {percent: 50}
  partitions:
    gpu:
      capacity: {percent: 50}
---
apiVersion: evenkeel.dev/v1alpha1
kind: Queue
metadata: {name: product}
spec:
  capacity: {percent: 50}
  maxCapacity: {percent: 75}
  partitions:
    gpu:
      capacity: {percent: 50}
