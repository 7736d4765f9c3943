//! The baseline standard, which forbids the known ways to escalate privileges.

use crate::pod::{Field, Pod};

const CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SELINUX_TYPES: [(&str, u32); 4] = [
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];
const SYSCTLS: [(&str, u32); 14] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_notsent_lowat", 37),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_slow_start_after_idle", 37),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.tcp_wmem", 32),
];

pub fn check(pod: &mut Pod<'_>) {
    for field in ["hostNetwork", "hostPID", "hostIPC"].map(|name| pod.spec.get(name)) {
        pod.deny_if(
            *field.value == true,
            &field,
            "sharing the node's namespaces is not allowed",
        );
    }
    for volume in pod.spec.get("volumes").items() {
        let path = volume.get("hostPath");
        pod.deny_if(path.is_set(), &path, "hostPath volumes are not allowed");
    }
    for sysctl in pod.spec.get("securityContext").get("sysctls").items() {
        pod.allow_only(&sysctl.get("name"), &pod.allowed(&SYSCTLS));
    }

    let annotations = pod.metadata.get("annotations");
    for key in annotations.keys() {
        let profile = annotations.get(key);
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !profile.text().starts_with("localhost/")
        {
            pod.allow_only(&profile, &["runtime/default"]);
        }
        // Before 1.19, seccomp was set by annotations.
        let is_seccomp = key == "seccomp.security.alpha.kubernetes.io/pod"
            || key.starts_with("container.seccomp.security.alpha.kubernetes.io/");
        if pod.minor < 19 && is_seccomp && !profile.text().starts_with("localhost/") {
            pod.allow_only(&profile, &["runtime/default", "docker/default"]);
        }
    }

    for context in pod.contexts() {
        check_context(pod, &context);
    }
    for container in pod.containers() {
        check_container(pod, &container);
    }
}

fn check_context(pod: &mut Pod<'_>, context: &Field<'_>) {
    let host_process = context.get("windowsOptions").get("hostProcess");
    pod.deny_if(
        *host_process.value == true,
        &host_process,
        "Windows host processes are not allowed",
    );

    for name in ["appArmorProfile", "seccompProfile"] {
        let profile = context.get(name);
        if !profile.is_set() || (name == "seccompProfile" && pod.minor < 19) {
            continue;
        }
        let kind = profile.get("type");
        pod.deny_if(
            !["RuntimeDefault", "Localhost"].contains(&kind.text()),
            &kind,
            "must be RuntimeDefault or Localhost",
        );
    }

    let selinux = context.get("seLinuxOptions");
    pod.allow_only(&selinux.get("type"), &pod.allowed(&SELINUX_TYPES));
    pod.allow_only(&selinux.get("user"), &[]);
    pod.allow_only(&selinux.get("role"), &[]);
}

fn check_container(pod: &mut Pod<'_>, container: &Field<'_>) {
    let context = container.get("securityContext");
    let privileged = context.get("privileged");
    pod.deny_if(
        *privileged.value == true,
        &privileged,
        "privileged containers are not allowed",
    );
    if !pod.has_own_users() {
        pod.allow_only(&context.get("procMount"), &["Default"]);
    }
    for capability in context.get("capabilities").get("add").items() {
        pod.allow_only(&capability, &CAPABILITIES);
    }

    for port in container.get("ports").items() {
        let host_port = port.get("hostPort");
        pod.deny_if(
            host_port.is_set() && *host_port.value != 0,
            &host_port,
            "host ports are not allowed",
        );
    }

    if pod.minor >= 34 {
        check_handlers(pod, container);
    }
}

/// Probes and lifecycle hooks may not name a host to connect to.
fn check_handlers(pod: &mut Pod<'_>, container: &Field<'_>) {
    let hooks = ["postStart", "preStop"].map(|name| container.get("lifecycle").get(name));
    let probes =
        ["livenessProbe", "readinessProbe", "startupProbe"].map(|name| container.get(name));
    for handler in probes
        .iter()
        .chain(&hooks)
        .filter(|handler| handler.is_set())
    {
        for action in ["httpGet", "tcpSocket"] {
            pod.allow_only(&handler.get(action).get("host"), &[]);
        }
    }
}
