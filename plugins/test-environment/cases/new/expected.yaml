apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: baseline
  name: env-default-pr-12
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: team
  namespace: env-default-pr-12
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: edit
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: checkout
---
apiVersion: v1
data:
  password: eXMzcGlwZjR4ZHkyazVlYnllaHptYmMyM3g0aGg1NHA=
kind: Secret
metadata:
  name: database
  namespace: env-default-pr-12
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotContent
metadata:
  name: env-default-pr-12
spec:
  deletionPolicy: Retain
  driver: hostpath.csi.k8s.io
  source:
    snapshotHandle: nightly
  volumeSnapshotRef:
    name: seed
    namespace: env-default-pr-12
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: seed
  namespace: env-default-pr-12
spec:
  source:
    volumeSnapshotContentName: env-default-pr-12
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: env-default-pr-12
spec:
  accessModes:
  - ReadWriteOnce
  dataSource:
    apiGroup: snapshot.storage.k8s.io
    kind: VolumeSnapshot
    name: seed
  resources:
    requests:
      storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: database
  namespace: env-default-pr-12
spec:
  ports:
  - port: 5432
  selector:
    app: database
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
  namespace: env-default-pr-12
spec:
  selector:
    matchLabels:
      app: database
  serviceName: database
  template:
    metadata:
      labels:
        app: database
    spec:
      containers:
      - env:
        - name: POSTGRES_PASSWORD
          valueFrom:
            secretKeyRef:
              key: password
              name: database
        - name: PGDATA
          value: /data/pgdata
        image: postgres:17
        name: postgres
        readinessProbe:
          exec:
            command:
            - pg_isready
            - "-h"
            - 127.0.0.1
        startupProbe:
          exec:
            command:
            - sh
            - "-c"
            - echo "ALTER USER postgres PASSWORD :'password'" | psql -U postgres -v ON_ERROR_STOP=1 -v password="$POSTGRES_PASSWORD"
          failureThreshold: 60
        volumeMounts:
        - mountPath: /data
          name: data
      volumes:
      - name: data
        persistentVolumeClaim:
          claimName: data
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  namespace: env-default-pr-12
spec:
  selector:
    matchLabels:
      app: app
  template:
    metadata:
      labels:
        app: app
    spec:
      containers:
      - args: []
        env:
        - name: PGHOST
          value: database
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef:
              key: password
              name: database
        image: shop:pr-12
        name: app
---
apiVersion: v1
kind: Service
metadata:
  name: app
  namespace: env-default-pr-12
spec:
  ports:
  - port: 8080
  selector:
    app: app
---
apiVersion: examples.oarlock.dev/v1
kind: TestEnvironment
metadata:
  name: pr-12
  namespace: default
spec:
  image: shop:pr-12
  snapshot: nightly
  team: checkout
  timeToLive: 168h
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for VolumeSnapshotContent env-default-pr-12 to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for VolumeSnapshotContent env-default-pr-12 to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  expiresAt: "2026-01-08T00:00:00Z"
  observedGeneration: 1
  phase: Provisioning
  url: http://app.env-default-pr-12.svc:8080
