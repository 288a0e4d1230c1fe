# A web server with EdgeVPN as its sidecar, for Kubernetes 1.29 or later. Build
# the image, name it below as your cluster pulls it, and then:
#
#   kubectl create secret generic edgevpn --from-file=token
#   kubectl apply -f deploy/kubernetes.yaml
#
# A StatefulSet gives each pod a lasting identity, and so a lasting address and name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
spec:
  serviceName: web
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      initContainers:
        - name: edgevpn
          image: edgevpn
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # a sidecar: ready before the others start, and stopped after them
          args: [--token-file, /run/secrets/edgevpn/token, --health-listen, ":8081", --keep-block]
          securityContext:
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          startupProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          volumeMounts:
            - {name: token, mountPath: /run/secrets/edgevpn, readOnly: true}
            - {name: state, mountPath: /var/lib/edgevpn}
            - {name: tun, mountPath: /dev/net/tun}
      containers:
        - name: web
          image: nginx:stable-alpine
      volumes:
        - name: token
          secret: {secretName: edgevpn, defaultMode: 0400}
        # Some runtimes refuse a device that is only mounted. The sidecar's log then says what to do.
        - name: tun
          hostPath: {path: /dev/net/tun, type: CharDevice}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
