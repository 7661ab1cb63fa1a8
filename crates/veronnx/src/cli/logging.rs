//! Prints the `tracing` events of veronnx's crates for `--explain`.

use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::{self, MakeWriter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use veronnx_validate::text::escape_control_characters;

/// Events are printed if their target starts with this prefix.
const TARGET_PREFIX: &str = "veronnx";

/// Writes each event of level `DEBUG` or higher as one line to `writer`.
pub(super) fn install_subscriber(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // Fields contain node names, which come from the model file.
    let field_formatter = fmt::format::debug_fn(|writer, field, value| {
        let text = format!("{value:?}");
        match field.name() {
            "message" => write!(writer, "{}", escape_control_characters(&text)),
            name => write!(writer, "{name}={}", escape_control_characters(&text)),
        }
    });
    let layer = fmt::layer()
        .without_time()
        .log_internal_errors(false)
        .fmt_fields(field_formatter.delimited(" "))
        .with_writer(writer);
    let filter = Targets::new().with_target(TARGET_PREFIX, LevelFilter::DEBUG);
    // If the host process already has a subscriber, that subscriber receives the events.
    _ = tracing_subscriber::registry().with(layer).with(filter).try_init();
}
