//! What every oracle implements, what it sees of a run, and what it answers.

mod check;
mod collect;
mod kind;
mod statistics;
mod view;

pub use self::{
    check::{Calibration, Check, CrashWitness, Ext4Comparison, Violation},
    collect::{Collect, CommandResult, NEVER_AGREED, OracleCommand, calls_of, commands_of},
    kind::{
        Oracle, OracleContext, OracleKind, OracleTable, PlannedOracle, Properties, Subject,
        check_range,
    },
    statistics::{CLOSED_LOOP, Metric, Sample, Slice, length, ratio_interval, slices},
    view::{Ending, Figures, Period, RunView, span_of, windows},
};
