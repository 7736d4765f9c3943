//! The long waits of the host and the commands. They are in one place so that a test can shorten them, by the
//! environment variable [`VARIABLE`].

use std::{sync::OnceLock, time::Duration};

use anyhow::{Context, Result, bail};

/// Holds entries such as `lease=3s`, separated by commas. It is for Oarlock's own tests.
pub const VARIABLE: &str = "OARLOCK_TEST_TIMERS";

/// The length of each long wait.
#[derive(Clone, Debug, PartialEq)]
pub struct Timers {
    /// How long a standby must see the leader's lease unchanged before it takes the lease.
    pub lease: Duration,
    /// How long a refusal by the API server that may be temporary must last to count as permanent.
    pub patience: Duration,
    /// The least time without a fight after which a parent is no longer `Contended`.
    pub quiet: Duration,
    /// How long a custom resource's controller gets to write a first status. Some kinds never get one.
    pub first_status: Duration,
    /// How long a new Pod may be unschedulable before it counts as failed, as in kstatus.
    pub scheduling: Duration,
    /// How long the lists of a kind may get no reply, or be throttled, before the kind counts as down.
    pub silence: Duration,
    /// A stopping host serves its webhook until no request has come for this long.
    pub drain: Duration,
    /// How long after a change the settled parents are saved. A host that is killed loses the unsaved ones.
    pub save: Duration,
    /// How long a conversion request waits for this host to learn of the converter and to load it.
    pub converter_load: Duration,
    /// The API server is asked to end each watch within this time. That end is the only sign of life on a quiet
    /// watch, so this bounds how long a dead connection goes unnoticed.
    pub watch: Duration,
    /// How often a webhook that was refused is offered again. The platform's rules may have changed.
    pub refused_webhook: Duration,
    /// How long every API server is given to learn of a new storage version. It is what Kubernetes itself allows for
    /// a new CRD when there are several servers.
    pub migration: Duration,
    /// How long a request to an endpoint may take, with all of its reply.
    pub reply: Duration,
    /// How often the Secrets of an endpoint are read again.
    pub login: Duration,
}

const DEFAULTS: Timers = Timers {
    lease: Duration::from_secs(15),
    patience: Duration::from_secs(30),
    quiet: Duration::from_secs(20),
    first_status: Duration::from_secs(30),
    scheduling: Duration::from_secs(15),
    silence: Duration::from_secs(30),
    drain: Duration::from_secs(3),
    save: Duration::from_secs(20),
    converter_load: Duration::from_secs(15),
    watch: Duration::from_secs(30),
    refused_webhook: Duration::from_secs(10),
    migration: Duration::from_secs(5),
    reply: Duration::from_secs(30),
    login: Duration::from_secs(30),
};

static OVERRIDDEN: OnceLock<Timers> = OnceLock::new();

/// The timers of this process.
pub fn timers() -> &'static Timers {
    OVERRIDDEN.get().unwrap_or(&DEFAULTS)
}

/// Sets the timers that the value of [`VARIABLE`] names. Call it before anything is timed.
pub fn override_with(entries: &str) -> Result<()> {
    let overridden = Timers::parse(entries).context(VARIABLE)?;
    OVERRIDDEN.get_or_init(|| overridden);
    Ok(())
}

impl Timers {
    fn parse(entries: &str) -> Result<Self> {
        let mut timers = DEFAULTS;
        for entry in entries.split(',').filter(|entry| !entry.is_empty()) {
            let (name, length) = entry
                .split_once('=')
                .with_context(|| format!("{entry:?} is not NAME=DURATION"))?;
            let timer = match name {
                "lease" => &mut timers.lease,
                "patience" => &mut timers.patience,
                "quiet" => &mut timers.quiet,
                "first-status" => &mut timers.first_status,
                "scheduling" => &mut timers.scheduling,
                "silence" => &mut timers.silence,
                "drain" => &mut timers.drain,
                "save" => &mut timers.save,
                "converter-load" => &mut timers.converter_load,
                "watch" => &mut timers.watch,
                "refused-webhook" => &mut timers.refused_webhook,
                "migration" => &mut timers.migration,
                "reply" => &mut timers.reply,
                "login" => &mut timers.login,
                _ => bail!("no timer is named {name:?}"),
            };
            *timer = humantime::parse_duration(length).with_context(|| entry.to_owned())?;
        }
        Ok(timers)
    }

    /// How long after the start of its last renewal a leader may still write.
    pub fn renew_deadline(&self) -> Duration {
        self.lease * 2 / 3
    }

    /// The pause between two renewals of the lease.
    pub fn renew_period(&self) -> Duration {
        self.lease * 2 / 15
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_changes_only_its_own_timer_and_a_misspelt_one_is_refused() {
        let expected = Timers {
            lease: Duration::from_secs(3),
            first_status: Duration::from_millis(500),
            ..DEFAULTS
        };
        assert_eq!(
            Timers::parse("lease=3s,first-status=500ms").unwrap(),
            expected
        );
        for wrong in ["leese=3s", "lease", "lease=soon"] {
            assert!(Timers::parse(wrong).is_err(), "{wrong}");
        }
    }
}
