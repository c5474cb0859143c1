//! One scenario or arm of a plan as TOML, from which other plans are made.

use std::time::Duration;

use anyhow::{Context, Result};
use toml::{Table, Value};

use super::{Plan, scenario::Scenario};

#[derive(Clone)]
pub struct Excerpt {
    /// The plan without its scenarios.
    head: Table,
    /// It has no other arm, and is no control.
    pub scenario: Table,
}

impl Excerpt {
    pub fn of(plan: &Plan, planned: &Scenario) -> Result<Self> {
        let mut head: Table = plan.text.parse()?;
        let own = |all: Option<Value>, id: &str| {
            let has_id = |table: &Table| table.get("id").and_then(Value::as_str) == Some(id);
            tables(all).into_iter().find(has_id)
        };
        let mut scenario =
            own(head.remove("scenario"), planned.family()).context("no such scenario")?;
        let arms = scenario.remove("arm");
        let arm = planned.id.split_once('/').and_then(|(_, arm)| own(arms, arm));
        scenario.extend(arm.map(|arm| ("arm".into(), vec![arm].into())));
        scenario.remove("expect");
        // It is to run wherever it is put.
        head.insert("folder".into(), plan.folder.display().to_string().into());
        Ok(Self { head, scenario })
    }

    /// The arm if there is one, since its keys win over its scenario's.
    pub fn innermost(&mut self) -> &mut Table {
        if !self.scenario.contains_key("arm") {
            return &mut self.scenario;
        }
        self.scenario["arm"][0].as_table_mut().expect("it was made a table")
    }

    /// Replaces one key of its `cluster` or `workload`.
    pub fn set(&mut self, table: &str, key: &str, value: impl Into<Value>) {
        let table = self.innermost().entry(table).or_insert(Table::new().into());
        table.as_table_mut().expect("the plan was checked").insert(key.into(), value.into());
    }

    /// A plan of one run of this length with these faults.
    pub fn into_text(self, duration: Duration, faults: &[Table]) -> Result<String> {
        let Self { head: mut plan, mut scenario } = self;
        let smoke = Table::from_iter([("duration".into(), time(duration))]);
        scenario.insert("budget".into(), Table::from_iter([("smoke".into(), smoke.into())]).into());
        scenario.extend((!faults.is_empty()).then(|| ("fault".into(), faults.to_vec().into())));
        plan.insert("scenario".into(), vec![scenario].into());
        Ok(toml::to_string(&plan)?)
    }
}

pub fn tables(list: Option<Value>) -> Vec<Table> {
    list.and_then(|list| list.try_into().ok()).unwrap_or_default()
}

pub fn time(span: Duration) -> Value {
    humantime::format_duration(span).to_string().into()
}
