//! How a check is configured.

use std::{fmt, sync::Arc, time::Duration};

use serde_json::Value;

use crate::{Consistency, Error, Model, Operation, budget::Budget};

pub(crate) type Preference = dyn Fn(&Operation) -> u32 + Send + Sync;

/// What to check, and how much to spend on it.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) model: Model,
    pub(crate) consistency: Option<Consistency>,
    pub(crate) initial: Value,
    pub(crate) bank: Bank,
    pub(crate) time_limit: Duration,
    pub(crate) memory_limit: u64,
    pub(crate) preference: Option<Arc<Preference>>,
}

/// What is known of a bank beforehand.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bank {
    pub total: Option<i64>,
    pub allows_negative: bool,
}

impl Options {
    /// Checks `model` at the first of its [levels](Model::levels), within 60 seconds and 2 GiB.
    pub fn new(model: Model) -> Self {
        Self {
            model,
            consistency: None,
            initial: Value::Null,
            bank: Bank::default(),
            time_limit: Duration::from_secs(60),
            memory_limit: 2 << 30,
            preference: None,
        }
    }

    /// Sets the guarantee that the history is held to.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.consistency = Some(consistency);
        self
    }

    /// Sets what every key of a register or a `kv` holds before its first write.
    pub fn initial(mut self, value: Value) -> Self {
        self.initial = value;
        self
    }

    /// Sets the sum of a bank's balances, which is otherwise that of its first read.
    pub fn total(mut self, total: i64) -> Self {
        self.bank.total = Some(total);
        self
    }

    /// Sets whether a bank's balances may fall below zero.
    pub fn allow_negative(mut self, is_allowed: bool) -> Self {
        self.bank.allows_negative = is_allowed;
        self
    }

    /// The level that `model` is judged at, if these options fit it.
    pub(crate) fn level_for(&self, model: Model) -> Result<Option<Consistency>, Error> {
        let is_register = matches!(model, Model::Register | Model::CasRegister | Model::Kv);
        let (option, takers) = if !self.initial.is_null() && !is_register {
            ("an initial value", "register, cas-register and kv")
        } else if self.bank.total.is_some() && model != Model::Bank {
            ("a total", "bank")
        } else if self.bank.allows_negative && model != Model::Bank {
            ("allowing negative balances", "bank")
        } else {
            return model.level(self.consistency);
        };
        Err(Error::BadOption {
            cause: format!("{option} applies only to {takers}, not to {model}"),
        })
    }

    /// Sets the time after which the answer is unknown.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// Sets the memory beyond which the answer is unknown. A history that is already in memory
    /// does not count.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = bytes;
        self
    }

    /// Where several witnesses exist, shows first the witness whose operations rank highest.
    ///
    /// The ranks of the operations that contradict each other are added up: for a stale read, the
    /// read and the overwrite that it missed. Ranks never change the result, and only checks
    /// of linearizability use them.
    pub fn prefer(mut self, rank: impl Fn(&Operation) -> u32 + Send + Sync + 'static) -> Self {
        self.preference = Some(Arc::new(rank));
        self
    }

    /// Starts the clock.
    pub(crate) fn budget(&self) -> Budget {
        Budget::new(self.time_limit, self.memory_limit)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("model", &self.model)
            .field("consistency", &self.consistency)
            .field("initial", &self.initial)
            .field("bank", &self.bank)
            .field("time_limit", &self.time_limit)
            .field("memory_limit", &self.memory_limit)
            .finish_non_exhaustive()
    }
}
