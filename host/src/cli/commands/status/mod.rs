//! `oarlock status` shows how every controller and policy is doing, or why one's parents are not ready.

mod print;
pub(super) mod report;

use std::{io::Write, time::Duration};

use anyhow::Result;
use oarlock_kube::Api;
use serde_json::json;

use self::report::{Report, ReportReader};
use crate::{
    cli::{
        CommandResult, Global,
        target::{Target, is_forbidden},
    },
    output::{Format, Output, warn},
};

/// The pause between two readings with --watch.
const INTERVAL: Duration = Duration::from_millis(500);

/// Show every controller and policy, or one with its parents that are not ready
///
/// The command exits with 1 if anything is stalled or held, or if a controller or policy has no running host.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock status
  oarlock status -n payments
  oarlock status webapp --watch
  oarlock status webapp -n team-a -o json")]
pub struct Args {
    /// controller/NAME, policy/NAME or NAME [default: all]
    name: Option<String>,
    /// Only the controllers that are delegated to this namespace. With a NAME that you may read cluster-wide: only its parents
    /// in this namespace [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Keep running, and print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let api = global.connect().await?;
        let mut reader = ReportReader::new(&api, &global.host_namespace, self.namespace.as_deref());
        let target = self.target(&api).await?;
        let mut shown = reader.read(target.as_ref()).await?;
        self.show(&shown, None)?;
        if !self.watch {
            return Ok(!shown.needs_a_person());
        }

        let mut last_fault = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            match reader.read(target.as_ref()).await {
                Ok(report) if report == shown => last_fault = None,
                Ok(report) => {
                    // Nobody reads the output any more, as after `| head`.
                    if self.show(&report, Some(&shown)).is_err() {
                        return Ok(!report.needs_a_person());
                    }
                    shown = report;
                    last_fault = None;
                }
                // A watch is often left open through an outage, so it reports one and goes on.
                Err(error) => {
                    let fault = format!("{error:#}");
                    if last_fault.as_ref() != Some(&fault) {
                        warn(&fault);
                    }
                    last_fault = Some(fault);
                }
            }
        }
    }

    async fn target(&self, api: &Api) -> Result<Option<Target>> {
        let Some(name) = &self.name else {
            return Ok(None);
        };
        let (target, _) = match Target::find_loaded(api, name, None).await {
            Err(error) if is_forbidden(&error) && self.namespace.is_some() => {
                Target::find_loaded(api, name, self.namespace.as_deref()).await?
            }
            found => found?,
        };
        Ok(Some(target))
    }

    /// Prints the report. If an earlier report was `shown`, the text form prints only what has changed since. A failed
    /// write is an error only then, so that --watch can stop when nobody reads its output.
    fn show(&self, report: &Report, shown: Option<&Report>) -> std::io::Result<()> {
        for command in &report.missing_hosts {
            if shown.is_none_or(|shown| !shown.missing_hosts.contains(command)) {
                warn(format!(
                    "no host is running, so this may be out of date; start one with `{command}`"
                ));
            }
        }

        for entry in report.entries() {
            let earlier = || {
                shown
                    .iter()
                    .flat_map(|it| it.entries())
                    .flat_map(|it| &it.warnings)
            };
            for warning in entry
                .warnings
                .iter()
                .filter(|it| earlier().all(|old| old != *it))
            {
                warn(format!("{}: {warning}", entry.full_name()));
            }
        }

        let text = match self.output.output {
            Some(Format::Yaml) if shown.is_some() => {
                format!("---\n{}", self.output.text(&[json!(report)]))
            }
            Some(_) => self.output.text(&[json!(report)]),
            None => {
                let lines = match (&self.name, shown) {
                    (None, None) if self.namespace.is_some() && report.controllers.is_empty() => {
                        vec!["no controller is delegated to that namespace; an administrator's `oarlock load --delegate` does that".into()]
                    }
                    (None, None) => print::overview(report),
                    (None, Some(shown)) => print::changes(report, shown),
                    (Some(_), None) => print::details(report),
                    (Some(_), Some(shown)) => print::changed_details(report, shown),
                };
                lines.join("\n")
            }
        };
        if text.is_empty() {
            return Ok(());
        }
        match writeln!(anstream::stdout(), "{text}") {
            Err(_) if shown.is_none() => Ok(()),
            written => written,
        }
    }
}
