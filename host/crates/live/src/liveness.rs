//! Tells whether a host is running, from its lease. The commands use it to tell the user when no host is there to act
//! on a resource.

use jiff::Timestamp;
use oarlock_core::{model::ObjectKey, timers::timers};
use oarlock_kube::{Api, Resource, clock, lease_of};
use serde_json::Value;
use tokio::time::Instant;

/// What the lease says about whether a host is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    /// A holder has been seen to renew the lease. This is also the result if the lease cannot be read, so that a user
    /// does not need the right to read it.
    Renewing,
    /// The lease says that it was renewed a moment ago, though its holder may have died since.
    Held,
    /// The lease has no live holder, though a host may be about to take it.
    Vacant,
    /// The lease has not changed for so long that no host is running or about to take it.
    Stopped,
}

impl Liveness {
    pub fn seems_alive(self) -> bool {
        matches!(self, Self::Renewing | Self::Held)
    }
}

/// Follows the lease of one shard.
pub struct HostWatch {
    api: Api,
    lease: (Resource, ObjectKey),
    last: Option<Sighting>,
}

/// One version of the lease's spec.
struct Sighting {
    spec: Value,
    since: Instant,
    /// Whether another version was seen before it.
    is_change: bool,
}

impl HostWatch {
    pub fn new(api: &Api, host_namespace: &str, shard: Option<&str>) -> Self {
        Self {
            api: api.clone(),
            lease: lease_of(host_namespace, shard),
            last: None,
        }
    }

    /// Reads the lease. One look cannot show that it is being renewed or has stopped, so call it in a loop for that.
    pub async fn look(&mut self) -> Liveness {
        let Ok(lease) = self.api.get(&self.lease.0, &self.lease.1).await else {
            return Liveness::Renewing;
        };
        let spec = lease
            .map(|mut lease| lease["spec"].take())
            .unwrap_or_default();
        let sighting = match self.last.take() {
            Some(last) if last.spec == spec => last,
            last => Sighting {
                spec,
                since: Instant::now(),
                is_change: last.is_some(),
            },
        };
        self.last
            .insert(sighting)
            .liveness(Instant::now(), clock::now())
    }
}

impl Sighting {
    /// `now` measures how long this version has been seen. `clock` is the time of day, to compare with `renewTime`.
    fn liveness(&self, now: Instant, clock: Timestamp) -> Liveness {
        let lease_duration = timers().lease;
        let has_holder = self.spec["holderIdentity"].is_string();
        // A standby takes a free lease at once, and that of a dead holder when it has expired.
        let longest_silence = if has_holder {
            lease_duration * 4 / 3
        } else {
            lease_duration / 3
        };
        // The clocks of two machines may differ a little.
        let renewed = self.spec["renewTime"]
            .as_str()
            .and_then(|time| time.parse::<Timestamp>().ok());
        let is_recent = renewed.is_some_and(|time| time + lease_duration * 3 > clock);

        if now - self.since > longest_silence {
            Liveness::Stopped
        } else if has_holder && self.is_change {
            Liveness::Renewing
        } else if has_holder && is_recent {
            Liveness::Held
        } else {
            Liveness::Vacant
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_dead_holder_is_waited_for_longer_than_a_free_lease_and_a_renewal_outweighs_the_clock() {
        let held = json!({"holderIdentity": "a", "renewTime": Timestamp::UNIX_EPOCH.to_string()});
        for (spec, is_change, unchanged_for, age, liveness) in [
            (&held, false, 0, 10, Liveness::Held),
            (&held, false, 19, 29, Liveness::Held),
            (&held, false, 21, 31, Liveness::Stopped),
            (&held, false, 0, 600, Liveness::Vacant),
            (&held, true, 0, 600, Liveness::Renewing),
            (&Value::Null, true, 4, 0, Liveness::Vacant),
            (&Value::Null, false, 6, 0, Liveness::Stopped),
        ] {
            let sighting = Sighting {
                spec: spec.clone(),
                since: Instant::now(),
                is_change,
            };
            let now = sighting.since + Duration::from_secs(unchanged_for);
            let clock = Timestamp::from_second(age).unwrap();
            assert_eq!(
                sighting.liveness(now, clock),
                liveness,
                "{spec} {unchanged_for} {age}"
            );
        }
    }
}
