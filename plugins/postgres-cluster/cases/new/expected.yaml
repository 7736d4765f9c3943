# oarlock format 3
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
    # $PRIMARY is the connection string of the primary, $INSTANCES_FILE has that of each instance on a line,
    # and $PGPASSWORD is the superuser's password.
    #
    # A commit is acknowledged once two instances have it. So among all instances but one, the one that is
    # furthest ahead has every acknowledged commit, and a successor catches up with that one before it is promoted.
    set -eu
    export PGUSER=postgres PGCONNECT_TIMEOUT=2
    here=host=127.0.0.1
    # During a failover that Service may lead to a standby, and standbys that follow each other would never notice the new primary.
    PRIMARY="$PRIMARY target_session_attrs=primary"
    fresh=$PGDATA.new
    # While this file exists, the readiness probe fails.
    unfit=$PGDATA.unfit
    identity='SELECT system_identifier FROM pg_control_system()'

    is_primary() { [ "$(cat "$ROLE_FILE")" = primary ]; }
    is_standby() { [ -e "$PGDATA/standby.signal" ]; }
    instance_count() { grep -c . "$INSTANCES_FILE"; }
    # ask INSTANCE QUERY
    ask() { timeout 5 psql -XtAw "$1" -c "$2" 2>/dev/null </dev/null; }

    # Data is made beside $PGDATA and then moved, so that a crash never leaves half of it there.
    initialise() {
        rm -rf "$fresh"
        printf '%s\n' "$PGPASSWORD" >"$PGDATA.password"
        initdb --pgdata "$fresh" --username postgres --auth scram-sha-256 --pwfile "$PGDATA.password"
        rm "$PGDATA.password"
        printf 'host %s all all scram-sha-256\n' all replication >>"$fresh/pg_hba.conf"
        mv "$fresh" "$PGDATA"
    }

    # copy INSTANCE: the next start uses the copy.
    copy() {
        rm -rf "$fresh" && pg_basebackup --dbname "$1" --pgdata "$fresh" --checkpoint fast --no-password &&
            touch "$fresh/standby.signal" && mv "$fresh" "$PGDATA.copy"
    }

    # follow INSTANCE: streams from it while this is a standby. The name keeps a copy that is under way from acknowledging.
    follow() {
        settings="primary_conninfo = '$1 application_name=replica'"
        [ "$(instance_count)" = 1 ] || settings="$settings
    synchronous_standby_names = 'ANY 1 (replica)'"
        [ "$settings" != "$(cat "$PGDATA/cluster.conf" 2>/dev/null)" ] || return 0
        echo "$settings" >"$PGDATA/cluster.conf"
        [ -z "${server:-}" ] || pg_ctl reload
    }

    # position INSTANCE: prints its timeline and the end of its log as digits that sort, and then the instance.
    # Fails while it has yet to replay the log on its own disk.
    position() {
        [ "$(ask "$1" 'SELECT pg_last_wal_receive_lsn() IS NOT NULL')" = t ] || return 1
        ask "$1 replication=true" IDENTIFY_SYSTEM | {
            IFS='|/' read -r _ timeline high low _ && printf '%08x%08x%08x %s\n' "$timeline" "0x$high" "0x$low" "$1"
        }
    }

    # Takes one step towards being promoted, and sets `source` if it must first catch up with another instance.
    # For ten seconds it waits for all instances, so that none is left ahead of it.
    succeed() {
        deadline=${deadline:-$(($(date +%s) + 10))}
        positions=$(while read -r instance; do position "$instance" || true; done <"$INSTANCES_FILE" | sort)
        own=$(position $here) || return 0
        missing=$(($(instance_count) - $(echo "$positions" | grep -c . || true)))
        if [ $missing -gt 1 ] || { [ $missing = 1 ] && [ "$(date +%s)" -lt "$deadline" ]; }; then return; fi

        furthest=$(printf '%s\n' "$positions" "$own" | LC_ALL=C sort | tail -n 1)
        if [ "${furthest%% *}" = "${own%% *}" ]; then
            pg_ctl promote || true
        else
            source=${furthest#* }
        fi
    }

    # Whether this has replayed its own log and streams from nobody, though `source` is ready to be followed.
    is_refused() {
        query="SELECT pg_last_wal_receive_lsn() IS NOT NULL AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')"
        [ "$(ask $here "$query")" = t ] && [ "$(ask "$source" 'SELECT 1')" = 1 ]
    }

    # Whether `source` has the same database, and is not one that has lost its volume and started empty.
    is_related() {
        [ "$(ask $here "$identity")" = "$(ask "$source" "$identity")" ]
    }

    stop_server() {
        kill -INT "$server"
        wait "$server"
    }

    if [ ! -d "$PGDATA" ] && [ ! -d "$PGDATA.copy" ]; then
        if is_primary; then initialise; else until copy "$PRIMARY"; do sleep 1; done; fi
    fi
    if [ -d "$PGDATA.copy" ]; then
        # The old data may hold commits that were never acknowledged, so it is set aside and not deleted.
        if [ -d "$PGDATA" ]; then mv "$PGDATA" "$PGDATA.deposed-$(date +%s)"; fi
        mv "$PGDATA.copy" "$PGDATA"
    fi
    is_primary || touch "$PGDATA/standby.signal"
    grep -q cluster.conf "$PGDATA/postgresql.conf" || echo "include 'cluster.conf'" >>"$PGDATA/postgresql.conf"
    follow "$PRIMARY"

    chmod 700 "$PGDATA"
    postgres -c "listen_addresses=${LISTEN:-*}" -c unix_socket_directories= -c wal_keep_size=1GB -c wal_retrieve_retry_interval=1s &
    server=$!
    trap 'stop_server; exit 0' INT TERM

    refusals=0
    while kill -0 "$server" 2>/dev/null; do
        source=$PRIMARY
        if is_primary && is_standby; then succeed; fi
        follow "$source"
        if is_standby && is_refused; then refusals=$((refusals + 1)); else refusals=0; fi
        if [ $refusals -gt 0 ] || { is_primary && is_standby; }; then touch "$unfit"; else rm -f "$unfit"; fi

        # Its log has diverged from the source's, or the source no longer has the part that it lacks.
        if [ $refusals -ge 15 ] && is_related; then
            # While it runs, it could acknowledge commits that the copy lacks.
            stop_server
            copy "$source" || true
            exec sh "$0"
        fi
        sleep 1
    done
    wait "$server"
  instances: |
    host=db-1 port=5432
    host=db-2 port=5432
kind: ConfigMap
metadata:
  name: db
  namespace: default
---
apiVersion: v1
kind: Service
metadata:
  name: db-1
  namespace: default
spec:
  ports:
  - port: 5432
  publishNotReadyAddresses: true
  selector:
    examples.oarlock.dev/cluster: db
    examples.oarlock.dev/instance: db-1
---
apiVersion: v1
kind: Service
metadata:
  name: db-2
  namespace: default
spec:
  ports:
  - port: 5432
  publishNotReadyAddresses: true
  selector:
    examples.oarlock.dev/cluster: db
    examples.oarlock.dev/instance: db-2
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
