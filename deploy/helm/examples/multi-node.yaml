# Each replica has 16 ranks on two nodes, joined by RDMA. Needs LeaderWorkerSet and an RDMA device plugin.
model:
  name: /models/large
modelCache:
  volume:
    persistentVolumeClaim: {claimName: models, readOnly: true}
linkKeys:
  secret: link-keys
worker:
  nodes: 2
  gpus: 8
  nccl: {NCCL_IB_HCA: mlx5}
  rdma: {enabled: true}
  settings: {fully-sharded: true, host-cache: 64GiB}
  resources:
    requests: {cpu: "32", memory: 128Gi}
