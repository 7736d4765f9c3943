//! The names by which exceptions refer to the controls of the standards. Users have stored them, so they never change.

pub const APP_ARMOR: &str = "apparmor";
pub const CAPABILITIES: &str = "capabilities";
pub const HOST_IPC: &str = "no-host-ipc";
pub const HOST_NETWORK: &str = "no-host-network";
pub const HOST_PATH: &str = "no-host-path";
pub const HOST_PID: &str = "no-host-pid";
pub const HOST_PORTS: &str = "no-host-ports";
pub const HOST_PROCESS: &str = "no-host-process";
pub const PRIVILEGE_ESCALATION: &str = "no-privilege-escalation";
pub const PRIVILEGED: &str = "no-privileged";
pub const PROBE_HOSTS: &str = "no-probe-hosts";
pub const RUN_AS_USER: &str = "no-root-user";
pub const PROC_MOUNT: &str = "proc-mount";
pub const RUN_AS_NON_ROOT: &str = "run-as-non-root";
pub const SECCOMP: &str = "seccomp";
pub const SELINUX: &str = "selinux";
pub const SYSCTLS: &str = "sysctls";
pub const VOLUME_TYPES: &str = "volume-types";

pub const ALL: [&str; 18] = [
    APP_ARMOR,
    CAPABILITIES,
    HOST_IPC,
    HOST_NETWORK,
    HOST_PATH,
    HOST_PID,
    HOST_PORTS,
    HOST_PROCESS,
    PRIVILEGE_ESCALATION,
    PRIVILEGED,
    PROBE_HOSTS,
    RUN_AS_USER,
    PROC_MOUNT,
    RUN_AS_NON_ROOT,
    SECCOMP,
    SELINUX,
    SYSCTLS,
    VOLUME_TYPES,
];
