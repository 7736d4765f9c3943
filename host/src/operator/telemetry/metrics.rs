//! The metrics. Their names are public, and every label has few values.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
    time::Duration,
};

use oarlock_core::{api::RuleCount, guest::Usage};
use oarlock_kube::Observer;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

struct Metrics {
    registry: Registry,
    leader: Gauge,
    stale_watches: Gauge,
    watch_timeouts: Family<Labels, Counter>,
    skipped_cleanups: Family<Labels, Counter>,
    reconciles: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    endpoint_requests: Family<Labels, Counter>,
    endpoint_duration: Histograms,
    records: Family<Labels, Gauge>,
    verdicts: Family<Labels, Counter>,
    findings: Family<Labels, Counter>,
    audited: Family<Labels, Gauge>,
    audit_duration: Histograms,
    depth: Family<Labels, Gauge>,
    parents: Family<Labels, Gauge>,
    phase: Family<Labels, Gauge>,
    ready: Family<Labels, Gauge>,
    duration: Histograms,
    wait: Histograms,
    plugin_time: Histograms,
    plugin_memory: Histograms,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
        registry.register(name, help, metric.clone());
        metric
    }
    let seconds = || {
        Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 4.0, 10)))
    };
    let bytes = Histograms::new_with_constructor(|| {
        Histogram::new(exponential_buckets(f64::from(1 << 20), 2.0, 10))
    });
    let mut registry = Registry::with_prefix("oarlock");
    let r = &mut registry;
    Metrics {
        leader: add(
            r,
            "leader",
            "Whether this replica holds its shard's lease",
            Gauge::default(),
        ),
        stale_watches: add(
            r,
            "stale_watches",
            "Kinds whose watch is lost, and that are not listed again yet",
            Gauge::default(),
        ),
        watch_timeouts: add(
            r,
            "watch_timeouts",
            "Watches whose connection went silent",
            Family::default(),
        ),
        skipped_cleanups: add(
            r,
            "skipped_cleanups",
            "Parents that went without all of their clean-up",
            Family::default(),
        ),
        reconciles: add(r, "reconciles", "Reconciles of a parent", Family::default()),
        errors: add(
            r,
            "reconcile_errors",
            "Reconciles that failed, by reason",
            Family::default(),
        ),
        requests: add(
            r,
            "api_requests",
            "Requests to the API server, by method and status code",
            Family::default(),
        ),
        endpoint_requests: add(
            r,
            "endpoint_requests",
            "Requests to an endpoint, by method and status code",
            Family::default(),
        ),
        endpoint_duration: add(
            r,
            "endpoint_request_duration_seconds",
            "How long an endpoint takes to reply",
            seconds(),
        ),
        records: add(
            r,
            "records",
            "Externals and patches that parents have",
            Family::default(),
        ),
        verdicts: add(
            r,
            "policy_verdicts",
            "Objects that a policy judged, by verdict",
            Family::default(),
        ),
        findings: add(
            r,
            "policy_findings",
            "Times that an object broke a policy's rule, by rule and action",
            Family::default(),
        ),
        audited: add(
            r,
            "policy_audit_findings",
            "Objects that break a rule in the latest audit, by rule and action",
            Family::default(),
        ),
        audit_duration: add(
            r,
            "policy_audit_duration_seconds",
            "How long an audit takes",
            seconds(),
        ),
        depth: add(
            r,
            "queue_depth",
            "Parents that are waiting for a worker",
            Family::default(),
        ),
        parents: add(r, "parents", "Parents by state", Family::default()),
        phase: add(
            r,
            "rollout_phase",
            "1 for the phase of the latest rollout",
            Family::default(),
        ),
        ready: add(
            r,
            "ready",
            "Whether a controller or policy serves its spec's revision",
            Family::default(),
        ),
        duration: add(
            r,
            "reconcile_duration_seconds",
            "How long a reconcile takes, writes included",
            seconds(),
        ),
        wait: add(
            r,
            "queue_wait_seconds",
            "How long a parent waits for a worker",
            seconds(),
        ),
        plugin_time: add(
            r,
            "plugin_cpu_seconds",
            "CPU time of one plugin call",
            seconds(),
        ),
        plugin_memory: add(r, "plugin_memory_bytes", "Memory of one plugin call", bytes),
        registry,
    }
});

pub(super) fn encode() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &METRICS.registry).ok();
    text
}

pub fn set_leader(leads: bool) {
    METRICS.leader.set(leads.into());
}

/// The metric series of one controller or policy. They are removed when this is dropped.
pub struct Series {
    owner: Labels,
    used: Mutex<HashSet<Labels>>,
}

impl Series {
    /// `label` is "controller" or "policy".
    pub fn of(label: &'static str, name: &str) -> Arc<Self> {
        Arc::new(Self {
            owner: vec![(label, name.into())],
            used: Mutex::default(),
        })
    }

    /// For the requests that the host makes in its own name. All callers share one, since dropping
    /// a second would remove the same series.
    pub fn of_host() -> Arc<Self> {
        static HOST: LazyLock<Arc<Series>> = LazyLock::new(|| {
            Arc::new(Series {
                owner: Vec::new(),
                used: Mutex::default(),
            })
        });
        HOST.clone()
    }

    /// The owner's labels plus `more`. The combination is remembered, so that `drop` can remove it.
    fn labels_with(&self, more: &[(&'static str, &str)]) -> Labels {
        let labels: Labels = self
            .owner
            .iter()
            .cloned()
            .chain(more.iter().map(|(name, value)| (*name, (*value).into())))
            .collect();
        let mut used = self.used.lock();
        if !used.contains(&labels) {
            used.insert(labels.clone());
        }
        labels
    }

    pub fn skipped_cleanup(&self) {
        METRICS.skipped_cleanups.get_or_create(&self.owner).inc();
    }

    pub fn reconcile_began(&self, waited: Duration) {
        METRICS
            .wait
            .get_or_create(&self.owner)
            .observe(waited.as_secs_f64());
    }

    pub fn reconcile_ended(&self, took: Duration, error: Option<&str>) {
        METRICS.reconciles.get_or_create(&self.owner).inc();
        METRICS
            .duration
            .get_or_create(&self.owner)
            .observe(took.as_secs_f64());
        if let Some(reason) = error {
            METRICS
                .errors
                .get_or_create(&self.labels_with(&[("reason", reason)]))
                .inc();
        }
    }

    pub fn called(&self, time: Duration, memory: usize) {
        METRICS
            .plugin_time
            .get_or_create(&self.owner)
            .observe(time.as_secs_f64());
        METRICS
            .plugin_memory
            .get_or_create(&self.owner)
            .observe(memory as f64);
    }

    pub fn judged(&self, verdict: &str, usage: &[Usage]) {
        METRICS
            .verdicts
            .get_or_create(&self.labels_with(&[("verdict", verdict)]))
            .inc();
        for usage in usage {
            self.called(usage.time, usage.memory);
        }
    }

    pub fn found(&self, rule: &str, action: &str) {
        let labels = self.labels_with(&[("rule", rule), ("action", action)]);
        METRICS.findings.get_or_create(&labels).inc();
    }

    pub fn audit_ended(&self, took: Duration) {
        METRICS
            .audit_duration
            .get_or_create(&self.owner)
            .observe(took.as_secs_f64());
    }

    /// Replaces the counts of the audit before.
    pub fn set_audit(&self, counts: &[RuleCount]) {
        let labels_of =
            |it: &RuleCount| self.labels_with(&[("rule", &it.rule), ("action", &it.action)]);
        let mut latest = HashSet::new();
        for count in counts {
            let labels = labels_of(count);
            METRICS.audited.get_or_create(&labels).set(count.objects);
            latest.insert(labels);
        }
        for labels in self.used.lock().difference(&latest) {
            METRICS.audited.remove(labels);
        }
    }

    pub fn requested_endpoint(&self, endpoint: &str, method: &str, code: u16, took: Duration) {
        let endpoint = ("endpoint", endpoint);
        let labels = self.labels_with(&[endpoint, ("method", method), ("code", &code.to_string())]);
        METRICS.endpoint_requests.get_or_create(&labels).inc();
        let labels = self.labels_with(&[endpoint]);
        METRICS
            .endpoint_duration
            .get_or_create(&labels)
            .observe(took.as_secs_f64());
    }

    pub fn set_records(&self, kind: &str, count: i64) {
        METRICS
            .records
            .get_or_create(&self.labels_with(&[("kind", kind)]))
            .set(count);
    }

    pub fn set_depth(&self, depth: usize) {
        METRICS.depth.get_or_create(&self.owner).set(depth as i64);
    }

    pub fn set_ready(&self, ready: bool) {
        METRICS.ready.get_or_create(&self.owner).set(ready.into());
    }

    pub fn set_parents(&self, state: &str, count: i64) {
        METRICS
            .parents
            .get_or_create(&self.labels_with(&[("state", state)]))
            .set(count);
    }

    pub fn set_phase(&self, phase: &str, active: bool) {
        METRICS
            .phase
            .get_or_create(&self.labels_with(&[("phase", phase)]))
            .set(active.into());
    }
}

impl Observer for Series {
    fn requested(&self, method: &str, code: u16) {
        METRICS
            .requests
            .get_or_create(&self.labels_with(&[("method", method), ("code", &code.to_string())]))
            .inc();
    }

    fn watch_timed_out(&self) {
        METRICS.watch_timeouts.get_or_create(&self.owner).inc();
    }

    fn stale_watches_changed(&self, change: i64) {
        METRICS.stale_watches.inc_by(change);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        let m = &*METRICS;
        for labels in self.used.get_mut().iter().chain([&self.owner]) {
            for family in [
                &m.reconciles,
                &m.errors,
                &m.requests,
                &m.endpoint_requests,
                &m.verdicts,
                &m.findings,
                &m.watch_timeouts,
                &m.skipped_cleanups,
            ] {
                family.remove(labels);
            }
            for family in [
                &m.audited, &m.depth, &m.records, &m.parents, &m.phase, &m.ready,
            ] {
                family.remove(labels);
            }
            for family in [
                &m.duration,
                &m.audit_duration,
                &m.endpoint_duration,
                &m.wait,
                &m.plugin_time,
                &m.plugin_memory,
            ] {
                family.remove(labels);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_counts_outlive_any_one_user_of_its_series() {
        let manager = Series::of_host();
        let rehearsal = Series::of_host();
        manager.requested("GET", 418);
        rehearsal.requested("GET", 418);
        drop(rehearsal);
        let page = encode();
        assert!(page.contains(r#"{method="GET",code="418"} 2"#), "{page}");
    }
}
