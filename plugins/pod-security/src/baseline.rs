//! The baseline standard, which forbids the known ways to escalate privileges.

use crate::{
    pod::{Field, Pod},
    rules,
};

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
    for (rule, name) in [
        (rules::HOST_NETWORK, "hostNetwork"),
        (rules::HOST_PID, "hostPID"),
        (rules::HOST_IPC, "hostIPC"),
    ] {
        let field = pod.spec.get(name);
        pod.deny_if(
            rule,
            *field.value == true,
            &field,
            "sharing the node's namespaces is not allowed",
        );
    }
    for volume in pod.spec.get("volumes").items() {
        let path = volume.get("hostPath");
        pod.deny_if(
            rules::HOST_PATH,
            path.is_set(),
            &path,
            "hostPath volumes are not allowed",
        );
    }
    for sysctl in pod.spec.get("securityContext").get("sysctls").items() {
        pod.allow_only(rules::SYSCTLS, &sysctl.get("name"), &pod.allowed(&SYSCTLS));
    }

    let annotations = pod.metadata.get("annotations");
    for key in annotations.keys() {
        let profile = annotations.get(key);
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !profile.text().starts_with("localhost/")
        {
            pod.allow_only(rules::APP_ARMOR, &profile, &["runtime/default"]);
        }
        // Before 1.19, seccomp was set by annotations.
        let is_seccomp = key == "seccomp.security.alpha.kubernetes.io/pod"
            || key.starts_with("container.seccomp.security.alpha.kubernetes.io/");
        if pod.minor < 19 && is_seccomp && !profile.text().starts_with("localhost/") {
            pod.allow_only(
                rules::SECCOMP,
                &profile,
                &["runtime/default", "docker/default"],
            );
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
        rules::HOST_PROCESS,
        *host_process.value == true,
        &host_process,
        "Windows host processes are not allowed",
    );

    for (rule, name) in [
        (rules::APP_ARMOR, "appArmorProfile"),
        (rules::SECCOMP, "seccompProfile"),
    ] {
        let profile = context.get(name);
        if !profile.is_set() || (name == "seccompProfile" && pod.minor < 19) {
            continue;
        }
        let kind = profile.get("type");
        pod.deny_if(
            rule,
            !["RuntimeDefault", "Localhost"].contains(&kind.text()),
            &kind,
            "must be RuntimeDefault or Localhost",
        );
    }

    let selinux = context.get("seLinuxOptions");
    pod.allow_only(
        rules::SELINUX,
        &selinux.get("type"),
        &pod.allowed(&SELINUX_TYPES),
    );
    pod.allow_only(rules::SELINUX, &selinux.get("user"), &[]);
    pod.allow_only(rules::SELINUX, &selinux.get("role"), &[]);
}

fn check_container(pod: &mut Pod<'_>, container: &Field<'_>) {
    let context = container.get("securityContext");
    let privileged = context.get("privileged");
    pod.deny_if(
        rules::PRIVILEGED,
        *privileged.value == true,
        &privileged,
        "privileged containers are not allowed",
    );
    if !pod.has_own_users() {
        pod.allow_only(rules::PROC_MOUNT, &context.get("procMount"), &["Default"]);
    }
    for capability in context.get("capabilities").get("add").items() {
        pod.allow_only(rules::CAPABILITIES, &capability, &CAPABILITIES);
    }

    for port in container.get("ports").items() {
        let host_port = port.get("hostPort");
        pod.deny_if(
            rules::HOST_PORTS,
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
            pod.allow_only(rules::PROBE_HOSTS, &handler.get(action).get("host"), &[]);
        }
    }
}
