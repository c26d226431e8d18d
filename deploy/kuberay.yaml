# Two GPU learners and two front ends behind one Service. It needs:
# - the KubeRay operator, and a Secret named ray-token;
# - the image of server.Dockerfile, where the nodes can pull it; put its full name below;
# - a ReadWriteMany claim named edgetta that the user 1000 can write, with bundle/ and authority/
#   in it. Leave authority.key out: only `enrol` needs it.
# Each front end is a pod of the Ray cluster that offers it no resources.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: edgetta
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: head
            image: edgetta-cloud:0.1.0
            env: &token
              - {name: RAY_health_check_period_ms, value: "1000"}
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: ray-token, key: token}}}
            resources: {limits: {cpu: 2, memory: 4Gi}}
  workerGroupSpecs:
    - groupName: learners
      replicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: learner
              image: edgetta-cloud:0.1.0
              env: *token
              resources: {limits: {cpu: 4, memory: 12Gi, nvidia.com/gpu: 1}}
              volumeMounts: [{name: site, mountPath: /site}]
          volumes: [{name: site, persistentVolumeClaim: {claimName: edgetta}}]
    - groupName: front-ends
      replicas: 2
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          # Otherwise KubeRay joins the command to its own, and Ray is the pod's main process.
          annotations: {ray.io/overwrite-container-cmd: "true"}
        spec:
          containers:
            - name: front-end
              image: edgetta-cloud:0.1.0
              env: *token
              # Ray goes to the background. `serve` takes the shell's place, and so gets SIGTERM.
              command: [bash, -c]
              args:
                - >-
                  ulimit -n 65536;
                  eval "${KUBERAY_GEN_RAY_START_CMD/ --block / }" &&
                  exec edgetta-cloud serve /site/bundle --ray auto --learners 2 --device cuda
                  --state /site/state --authority /site/authority --listen 0.0.0.0:50051
              ports: [{containerPort: 50051}]
              # Kubernetes' gRPC probe cannot do TLS. The port opens only when `serve` is ready.
              readinessProbe: {tcpSocket: {port: 50051}, periodSeconds: 2}
              resources: {limits: {cpu: 2, memory: 4Gi}}
              volumeMounts: [{name: site, mountPath: /site}]
          volumes: [{name: site, persistentVolumeClaim: {claimName: edgetta}}]
---
apiVersion: v1
kind: Service
metadata:
  name: edgetta
spec:
  type: LoadBalancer
  selector: {ray.io/cluster: edgetta, ray.io/group: front-ends}
  ports: [{port: 50051}]
---
# Ray's own traffic is not encrypted, so only the cluster's pods may reach its ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: edgetta
spec:
  podSelector: {matchLabels: {ray.io/cluster: edgetta}}
  ingress:
    - from: [{podSelector: {matchLabels: {ray.io/cluster: edgetta}}}]
    - ports: [{port: 50051}]
