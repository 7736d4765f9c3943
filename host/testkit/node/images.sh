#!/usr/bin/env bash
# Builds the images that the node's Pods run, from this machine's programs, into target/node-images/NAME.tar.
# An image that is newer than this script is left as it is.
#
# Usage: images.sh    (after `scripts/tools.sh kubelet postgres`)
set -euo pipefail
repository=$(cd "$(dirname "$0")/../../.." && pwd)
images=${CARGO_TARGET_DIR:-$repository/target}/node-images
postgres=$(dirname "$(realpath "$(command -v initdb)")")

# with_libraries FILE...: copies programs, and the libraries that they load, to the same paths in the image.
with_libraries() {
    local file
    { printf '%s\n' "$@" && ldd "$@" | grep -oE '\s/\S+'; } | sort -u | while read -r file; do
        install -D "$file" "$root$file"
    done
}

add_shell() {
    local applet
    install -D "$repository/.tools/bin/busybox" "$root/bin/busybox"
    for applet in $("$root/bin/busybox" --list); do
        [ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
    done
    install -d -m 1777 "$root/tmp"
    mkdir -p "$root/etc"
    printf 'root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/tmp:/bin/sh\n' >"$root/etc/passwd"
    printf 'root:x:0:\npostgres:x:999:\n' >"$root/etc/group"
}

add_entry_point() { install /dev/stdin "$root/entry"; }

# pack TAG CONFIG
pack() { python3 "$repository/scripts/image.py" --config "$2" "$images/$name.tar" "$1" "$root"; }

pause() {
    add_shell
    pack 1 '{"Entrypoint": ["/bin/sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"], "User": "65535"}'
}

# Stands in for the official image, whose shell is dash.
postgres() {
    local modules shared
    modules=$("$postgres/pg_config" --pkglibdir)
    shared=$("$postgres/pg_config" --sharedir)
    add_shell
    with_libraries "$postgres"/{postgres,initdb,pg_ctl,psql,pg_isready,pg_basebackup} \
        "$modules"/{plpgsql,libpqwalreceiver,dict_snowball}.so /bin/dash
    ln -sf dash "$root/bin/sh"
    cp -RL --parents "$shared" "$root"
    mkdir -p "$root/usr/share/zoneinfo"
    install -d -m 1777 "$root/var/run/postgresql"
    add_entry_point <<'END'
#!/bin/sh
set -e
if [ "$(id -u)" = 0 ]; then
    mkdir -p "$PGDATA"
    chown -R postgres "$PGDATA"
    exec start-stop-daemon -S -c postgres -n none -a /entry
fi
if [ ! -e "$PGDATA/PG_VERSION" ]; then
    echo "$POSTGRES_PASSWORD" >/tmp/password
    initdb --pwfile /tmp/password -U postgres
    echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
fi
exec postgres -c 'listen_addresses=*'
END
    pack 17 "{\"Env\": [\"PATH=$postgres:/bin\"], \"Entrypoint\": [\"/entry\"], \"StopSignal\": \"SIGINT\"}"
}

# The examples' application. It serves $GREETING. Given a database it first writes a row, which `clean-up` reads.
shop() {
    add_shell
    with_libraries "$postgres/psql"
    add_entry_point <<'END'
#!/bin/sh
set -e
case ${1:-} in
    clean-up) exec psql -U postgres -c 'select * from visits' ;;
    --route) echo "the report for route $2" && exit ;;
esac
[ -z "${PGHOST:-}" ] || psql -U postgres -c 'create table if not exists visits as select 1 n'
mkdir -p /tmp/www
echo "${GREETING:-up}" >/tmp/www/index.html
trap 'exit 0' TERM
httpd -f -p 8080 -h /tmp/www &
wait
END
    pack 1 "{\"Env\": [\"PATH=$postgres:/bin\"], \"Entrypoint\": [\"/entry\"], \"User\": \"999\"}"
}

# exits_after SECONDS: fails as a program does that cannot reach what it needs.
exits_after() {
    add_shell
    add_entry_point <<END
#!/bin/sh
trap 'exit 0' TERM
sleep $1 &
wait
exit 3
END
    pack 1 '{"Env": ["PATH=/bin"], "Entrypoint": ["/entry"], "User": "999"}'
}

for name in pause postgres shop exits-at-once exits-later; do
    [ ! "$images/$name.tar" -nt "$0" ] || continue
    root=$images/$name/$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    rm -rf "${images:?}/$name"
    mkdir -p "$root"
    case $name in
        exits-at-once) exits_after 0 ;;
        exits-later) exits_after 15 ;;
        *) "$name" ;;
    esac
    rm -rf "${images:?}/$name"
done
