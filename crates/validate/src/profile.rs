//! Per-node and per-operator timings.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::{Result, Value};
use veronnx_runtime::{Activity, Observer, Placement, Session};

use crate::grouping::group_by_key;
use crate::timing::{Budget, Timing};

/// Limits the memory that the trace of a long loop uses.
const MAX_TRACED_STEPS: usize = 200_000;

/// The duration of one node, of all transfers in one direction, or of kernel compilation on first use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeTime {
    /// The node's name, or `upload`, `download` or `first use`.
    pub name: String,
    /// The node's operator type, or `transfer` or `compilation`.
    pub op_type: String,
    /// Where the node runs.
    pub placement: Placement,
    /// The number of calls in one run of the model. It is 0 for compilation.
    #[serde(rename = "calls")]
    pub call_count: usize,
    /// The total duration of those calls, as the median over runs. A control-flow node excludes its subgraphs.
    pub seconds: f64,
}

impl NodeTime {
    /// Returns whether this entry is the one-time kernel compilation, which is not part of a run.
    pub fn is_compilation(&self) -> bool {
        self.call_count == 0
    }
}

/// The total duration of all nodes of one operator type.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OperatorTime {
    /// The operator type.
    pub op_type: String,
    /// The number of nodes of this type.
    #[serde(rename = "nodes")]
    pub node_count: usize,
    /// The sum of the durations of those nodes.
    pub seconds: f64,
}

/// The duration of a run, broken down by node and by operator type.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Profile {
    /// The nodes, in graph order.
    pub nodes: Vec<NodeTime>,
    /// The operator types, in descending order of duration.
    pub operators: Vec<OperatorTime>,
}

impl Profile {
    /// Times each step of `session`, which should already have run once.
    pub fn measure(session: &dyn Session, inputs: &[Value], budget: Budget) -> Result<Self> {
        let mut samples_by_activity: BTreeMap<Activity, StepSamples> = BTreeMap::new();
        budget.run_repeatedly(|| {
            let mut totals = RunTotals::default();
            session.observe(inputs, &mut totals)?;
            totals.exclude_subgraphs(session);
            for (activity, StepTotal { call_count, duration }) in totals.0 {
                let samples =
                    samples_by_activity.entry(activity).or_insert(StepSamples { call_count, seconds: Vec::new() });
                samples.seconds.push(duration.as_secs_f64());
            }
            Ok(())
        })?;

        let mut nodes = Vec::new();
        for (activity, samples) in samples_by_activity {
            let label = StepLabel::new(session, activity);
            nodes.push(NodeTime {
                name: label.name.to_owned(),
                op_type: label.op_type.to_owned(),
                placement: label.placement.clone(),
                call_count: samples.call_count,
                seconds: Timing::from_samples(samples.seconds).median,
            });
        }
        let operators = sum_by_operator(&nodes);

        let compile_time = session.compile_time();
        if !compile_time.is_zero() {
            nodes.push(NodeTime {
                name: "first use".to_owned(),
                op_type: "compilation".to_owned(),
                placement: Placement::Device,
                call_count: 0,
                seconds: compile_time.as_secs_f64(),
            });
        }
        Ok(Self { nodes, operators })
    }

    /// Records one run in the Chrome trace event format, which Perfetto and `chrome://tracing` open.
    pub fn record_chrome_trace(session: &dyn Session, inputs: &[Value]) -> Result<Json> {
        let mut timeline = Timeline { run_start: Instant::now(), steps: Vec::new() };
        session.observe(inputs, &mut timeline)?;

        let to_microseconds = |duration: Duration| duration.as_secs_f64() * 1e6;
        let events = timeline.steps.into_iter().map(|step| {
            let StepLabel { name, op_type, placement } = StepLabel::new(session, step.activity);
            json!({
                "name": name,
                "cat": op_type,
                "ph": "X",
                "ts": to_microseconds(step.start),
                "dur": to_microseconds(step.elapsed),
                "pid": 1,
                "tid": 1,
                "args": { "op_type": op_type, "placement": placement },
            })
        });
        Ok(json!({ "traceEvents": events.collect::<Vec<_>>() }))
    }
}

fn sum_by_operator(nodes: &[NodeTime]) -> Vec<OperatorTime> {
    let mut operators = Vec::new();
    for group in group_by_key(nodes, |node| &node.op_type) {
        operators.push(OperatorTime {
            op_type: group[0].op_type.clone(),
            node_count: group.len(),
            seconds: group.iter().map(|node| node.seconds).sum(),
        });
    }
    operators.sort_by(|left, right| right.seconds.total_cmp(&left.seconds));
    operators
}

/// Identifies a node or a transfer in a profile.
struct StepLabel<'a> {
    name: &'a str,
    op_type: &'a str,
    placement: &'a Placement,
}

impl<'a> StepLabel<'a> {
    fn new(session: &'a dyn Session, activity: Activity) -> Self {
        match activity {
            Activity::Upload => Self { name: "upload", op_type: "transfer", placement: &Placement::Device },
            Activity::Download => Self { name: "download", op_type: "transfer", placement: &Placement::Device },
            Activity::Node(index) => {
                let node = &session.nodes()[index];
                Self { name: &node.name, op_type: &node.op_type, placement: &node.placement }
            }
        }
    }
}

/// The durations of one step, with one sample per run.
struct StepSamples {
    call_count: usize,
    seconds: Vec<f64>,
}

#[derive(Default)]
struct StepTotal {
    call_count: usize,
    duration: Duration,
}

/// Accumulates the calls of each step in one run.
#[derive(Default)]
struct RunTotals(BTreeMap<Activity, StepTotal>);

impl RunTotals {
    /// Subtracts the duration of each subgraph node from the control-flow node that owns the subgraph.
    fn exclude_subgraphs(&mut self, session: &dyn Session) {
        let mut subgraph_durations: BTreeMap<Activity, Duration> = BTreeMap::new();
        for (&activity, total) in &self.0 {
            if let Activity::Node(index) = activity
                && let Some(owner) = session.nodes()[index].parent_index
            {
                *subgraph_durations.entry(Activity::Node(owner)).or_default() += total.duration;
            }
        }
        for (owner, subgraph_duration) in subgraph_durations {
            if let Some(total) = self.0.get_mut(&owner) {
                total.duration = total.duration.saturating_sub(subgraph_duration);
            }
        }
    }
}

impl Observer for RunTotals {
    fn on_step(&mut self, activity: Activity, elapsed: Duration) {
        let total = self.0.entry(activity).or_default();
        total.call_count += 1;
        total.duration += elapsed;
    }
}

struct TracedStep {
    activity: Activity,
    start: Duration,
    elapsed: Duration,
}

/// Records the steps of one run with their timestamps.
struct Timeline {
    run_start: Instant,
    steps: Vec<TracedStep>,
}

impl Observer for Timeline {
    fn on_step(&mut self, activity: Activity, elapsed: Duration) {
        self.on_recorded_step(activity, self.run_start.elapsed().saturating_sub(elapsed), elapsed);
    }

    fn on_recorded_step(&mut self, activity: Activity, start: Duration, elapsed: Duration) {
        if self.steps.len() < MAX_TRACED_STEPS {
            self.steps.push(TracedStep { activity, start, elapsed });
        }
    }
}
