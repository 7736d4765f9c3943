# shellcheck shell=bash
# The cgroups of node.sh, in either version. The file `cgroups` in the working folder lists those that were made.

MOST_MEMORY=$((8 << 30))

has_cgroup_v2() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# make_cgroups NAME
make_cgroups() {
    if has_cgroup_v2; then make_cgroup_v2 "$1"; else make_cgroups_v1 "$1"; fi
}

# Each is below the caller's own cgroup, so whatever limits the caller also limits the node.
make_cgroups_v1() {
    local controllers own parent folder file
    while IFS=: read -r _ controllers own; do
        controllers=${controllers#name=}
        parent=/sys/fs/cgroup/${controllers:-unified}${own%/}
        [ -d "$parent" ] || continue
        folder=$parent/$1
        mkdir "$folder"
        echo "$folder" >>cgroups
        case ,$controllers, in
            *,cpuset,*) for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$folder/$file"; done ;;
            # Otherwise the whole cluster would weigh as much as one process.
            *,cpu,*) echo 4096 >"$folder/cpu.shares" ;;
            *,memory,*) echo $MOST_MEMORY >"$folder/memory.limit_in_bytes" ;;
        esac
    done </proc/self/cgroup
}

# offers_controllers FOLDER: whether the cgroups below it get all that a kubelet needs.
offers_controllers() {
    local controller
    for controller in cpu cpuset memory pids; do grep -qw $controller "$1/cgroup.subtree_control" || return 1; done
}

# A cgroup that has processes can give no controllers to those below it. So the node's goes below the nearest one
# that gives them already, and takes over the memory limits of those that it passes.
make_cgroup_v2() {
    local parent limit memory=$MOST_MEMORY
    parent=$(realpath "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/self/cgroup)")
    until offers_controllers "$parent"; do
        [ "$parent" != /sys/fs/cgroup ] ||
            fail "no cgroup above this process has cpu, cpuset, memory and pids in its cgroup.subtree_control; with systemd, run this under 'systemd-run --scope -p Delegate=yes'"
        limit=$(cat "$parent/memory.max" 2>/dev/null || echo max)
        if [ "$limit" != max ] && ((limit < memory)); then memory=$limit; fi
        parent=$(dirname "$parent")
    done
    mkdir "$parent/$1"
    echo "$parent/$1" >>cgroups
    echo "$memory" >"$parent/$1/memory.max"
    echo 400 >"$parent/$1/cpu.weight"
}

join_cgroups() {
    local folder
    while read -r folder; do echo $BASHPID >"$folder/cgroup.procs"; done <cgroups
}

# In version 2, moves `unshare`, which process 1 cannot see, out of the top of the node's cgroup.
leave_top_cgroup() {
    has_cgroup_v2 || return 0
    wait_for test -d "$(cat cgroups)/system"
    cat pid >"$(cat cgroups)/system/cgroup.procs"
}

# Replaces /sys with one that is read-only, except for the node's own cgroups. Process 1 calls this.
mount_sys_with_own_cgroups() {
    if has_cgroup_v2; then mount_sys_v2; else mount_sys_v1; fi
}

replace_sys() {
    umount --lazy /sys
    mount -t sysfs -o ro sysfs /sys
}

mount_sys_v1() {
    local folder name controller
    while read -r folder; do
        name=$(cut -d/ -f5 <<<"$folder")
        mkdir -p "/run/cgroup/$name"
        mount --bind "$folder" "/run/cgroup/$name"
    done <cgroups
    replace_sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for folder in /run/cgroup/*; do
        name=${folder##*/}
        mkdir "/sys/fs/cgroup/$name"
        mount --move "$folder" "/sys/fs/cgroup/$name"
        # A hierarchy such as cpu,cpuacct is also known by each of its controllers.
        if [[ $name = *,* ]]; then
            for controller in ${name//,/ }; do ln -s "$name" "/sys/fs/cgroup/$controller"; done
        fi
    done
}

mount_sys_v2() {
    replace_sys
    # In a cgroup namespace this shows only the node's own.
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Its top must have no processes before it can give controllers to the Pods' cgroups.
    mkdir /sys/fs/cgroup/system
    echo 1 >/sys/fs/cgroup/system/cgroup.procs
    wait_for give_all_controllers
}

give_all_controllers() {
    sed 's/\b[a-z]/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

remove_cgroups() {
    local folder
    [ -e cgroups ] || return 0
    while read -r folder; do
        [ ! -d "$folder" ] || find "$folder" -depth -type d -delete || return 1
    done <cgroups
}
