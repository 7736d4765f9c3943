//! Logs to standard error, and traces to wherever the OTEL_ variables say.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use oarlock_core::{model, model::LogLine};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Level;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Sends the remaining spans when it is dropped.
pub struct Flush(Option<SdkTracerProvider>);

impl Drop for Flush {
    fn drop(&mut self) {
        if let Some(provider) = self.0.take() {
            provider.shutdown().ok();
        }
    }
}

fn non_empty_env(variable: &str) -> Option<String> {
    std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty())
}

/// Must be called outside the async runtime, as the exporter has a blocking client.
pub fn start(format: Format, level: &str, traces: bool) -> Result<Flush> {
    let filter =
        EnvFilter::new(non_empty_env("RUST_LOG").unwrap_or_else(|| format!("off,oarlock={level}")));
    let lines = fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        Format::Text => lines
            .with_ansi(std::io::stderr().is_terminal() && non_empty_env("NO_COLOR").is_none())
            .boxed(),
        Format::Json => lines
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };

    let provider = if traces { exporter()? } else { None };
    let spans = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("oarlock"));
        layer.with_filter(Targets::new().with_target("oarlock", Level::DEBUG))
    });
    tracing_subscriber::registry()
        .with(lines.with_filter(filter))
        .with(spans)
        .init();
    Ok(Flush(provider))
}

/// Writes a line that a plugin has logged to the host's log.
pub fn relay(line: &LogLine) {
    match line.level {
        model::Level::Debug => tracing::debug!("plugin: {}", line.text),
        model::Level::Info => tracing::info!("plugin: {}", line.text),
        model::Level::Warn => tracing::warn!("plugin: {}", line.text),
        model::Level::Error => tracing::error!("plugin: {}", line.text),
    }
}

fn exporter() -> Result<Option<SdkTracerProvider>> {
    let endpoint = non_empty_env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or_else(|| non_empty_env("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let off = [
        ("OTEL_SDK_DISABLED", "true"),
        ("OTEL_TRACES_EXPORTER", "none"),
    ];
    let is_off = off
        .iter()
        .any(|(variable, value)| non_empty_env(variable).as_deref() == Some(value));
    if endpoint.is_none() || is_off {
        return Ok(None);
    }

    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build();
    let exporter = exporter
        .context("the OTEL_ variables are not usable; traces are sent as OTLP over HTTP")?;
    let name = non_empty_env("OTEL_SERVICE_NAME").unwrap_or_else(|| "oarlock".into());
    let resource = Resource::builder().with_service_name(name).build();
    Ok(Some(
        SdkTracerProvider::builder()
            .with_batch_exporter(exporter)
            .with_resource(resource)
            .build(),
    ))
}
