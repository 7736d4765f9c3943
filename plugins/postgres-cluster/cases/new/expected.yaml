apiVersion: v1
data:
  password: eXMzcGlwZjR4ZHkyazVlYnllaHptYmMyM3g0aGg1NHA=
kind: Secret
metadata:
  name: db
  namespace: default
---
apiVersion: v1
data:
  instance.sh: |
    #!/bin/sh
    # Runs one PostgreSQL instance in the role that $ROLE_FILE names, and promotes it when that changes.
    # $PRIMARY is the connection string of the primary, and $PGPASSWORD the superuser's password.
    set -eu
    export PGUSER=postgres PGCONNECT_TIMEOUT=3
    fresh=$PGDATA.new

    is_primary() { [ "$(cat "$ROLE_FILE")" = primary ]; }

    # Data is made beside $PGDATA and then moved, so that a crash never leaves half of it there.
    initialise() {
        rm -rf "$fresh"
        printf '%s\n' "$PGPASSWORD" >"$PGDATA.password"
        initdb --pgdata "$fresh" --username postgres --auth scram-sha-256 --pwfile "$PGDATA.password"
        rm "$PGDATA.password"
        printf 'host %s all all scram-sha-256\n' all replication >>"$fresh/pg_hba.conf"
        mv "$fresh" "$PGDATA"
    }

    # A deposed primary may hold commits that its successor never got, so its data is set aside.
    clone() {
        until rm -rf "$fresh" && pg_basebackup --dbname "$PRIMARY" --pgdata "$fresh" --checkpoint fast --no-password; do
            sleep 1
        done
        touch "$fresh/standby.signal"
        if [ -d "$PGDATA" ]; then mv "$PGDATA" "$PGDATA.deposed-$(date +%s)"; fi
        mv "$fresh" "$PGDATA"
    }

    if is_primary; then
        [ -d "$PGDATA" ] || initialise
    elif [ ! -e "$PGDATA/standby.signal" ]; then
        clone
    fi

    chmod 700 "$PGDATA"
    postgres -c "listen_addresses=${LISTEN:-*}" -c unix_socket_directories= -c wal_keep_size=1GB \
        -c "primary_conninfo=$PRIMARY" -c wal_retrieve_retry_interval=1s &
    server=$!
    trap 'kill -INT "$server"; wait "$server"; exit' INT TERM

    while kill -0 "$server" 2>/dev/null; do
        if is_primary && [ -e "$PGDATA/standby.signal" ]; then pg_ctl promote || true; fi
        sleep 1
    done
    wait "$server"
kind: ConfigMap
metadata:
  name: db
  namespace: default
---
apiVersion: v1
kind: Service
metadata:
  name: db-r
  namespace: default
spec:
  ports:
  - port: 5432
  selector:
    examples.oarlock.dev/cluster: db
---
apiVersion: v1
kind: Service
metadata:
  name: db-ro
  namespace: default
spec:
  ports:
  - port: 5432
  selector:
    examples.oarlock.dev/cluster: db
    examples.oarlock.dev/role: replica
---
apiVersion: examples.oarlock.dev/v1
kind: PostgresCluster
metadata:
  name: db
  namespace: default
spec:
  image: postgres:17
  instances: 2
  storage: 1Gi
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: db-1 is chosen as the primary; no other may be left
    observedGeneration: 1
    reason: Recovering
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: db-1 is chosen as the primary; no other may be left
    observedGeneration: 1
    reason: Recovering
    status: "True"
    type: Reconciling
  observedGeneration: 1
  primary: db-1
