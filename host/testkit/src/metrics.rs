//! One reading of a host's /metrics.

/// The metrics that [`Metrics::sum_or_zero`] may be asked for. A page leaves out a metric that has no series yet, so
/// only this list tells such a metric from a misspelt one. For each, some test expects a value above zero.
const SOMETIMES_ABSENT: [&str; 12] = [
    "oarlock_api_requests_total",
    "oarlock_plugin_cpu_seconds_count",
    "oarlock_policy_audit_duration_seconds_count",
    "oarlock_policy_findings_total",
    "oarlock_queue_depth",
    "oarlock_queue_wait_seconds_count",
    "oarlock_ready",
    "oarlock_reconcile_errors_total",
    "oarlock_reconciles_total",
    "oarlock_rollout_phase",
    "oarlock_skipped_cleanups_total",
    "oarlock_watch_timeouts_total",
];

pub struct Metrics(pub(crate) String);

impl Metrics {
    /// The sum of the series that have this name and this text among their labels, if there are any.
    pub fn find(&self, name: &str, labels: &str) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has_name = series.is_empty() || series.starts_with('{');
            (has_name && series.contains(labels)).then(|| value.parse::<f64>().unwrap())
        };
        self.0.lines().filter_map(value).reduce(|sum, it| sum + it)
    }

    /// Like [`Self::find`], but panics if there is no such series.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &str) -> f64 {
        let sum = self.find(name, labels);
        sum.unwrap_or_else(|| panic!("there is no {name} with {labels:?} in:\n{}", self.0))
    }

    /// Like [`Self::sum`], for series that appear only with their first event, or go with their controller.
    #[track_caller]
    pub fn sum_or_zero(&self, name: &str, labels: &str) -> f64 {
        assert!(
            SOMETIMES_ABSENT.contains(&name),
            "{name} is misspelt, or is missing from SOMETIMES_ABSENT"
        );
        self.find(name, labels).unwrap_or(0.0)
    }

    /// The number of reconciles that the host has finished.
    pub fn reconciles(&self) -> f64 {
        self.sum_or_zero("oarlock_reconciles_total", "")
    }

    /// The number of reconciles that are under way.
    pub fn running(&self) -> f64 {
        self.sum_or_zero("oarlock_queue_wait_seconds_count", "") - self.reconciles()
    }

    /// Whether a reconcile is running, or waiting for a worker.
    pub fn is_busy(&self) -> bool {
        self.running() > 0.0 || self.sum_or_zero("oarlock_queue_depth", "") > 0.0
    }
}
