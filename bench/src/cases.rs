//! The histories that are measured.

use std::fmt;

use crate::{
    lists,
    register::{self, Planted},
};

pub enum Case {
    Register(register::Shape),
    Lists(lists::Shape),
    /// Jepsen's logs of etcd, from Porcupine's tests, all in one process.
    EtcdLogs,
}

pub fn all() -> Vec<Case> {
    let register = |values, operations, clients, timeouts, planted| {
        Case::Register(register::Shape { operations, clients, timeouts, values, planted })
    };
    let lists = |transactions, clients, timeouts, planted| {
        Case::Lists(lists::Shape { transactions, clients, timeouts, planted })
    };
    vec![
        register(None, 100_000, 5, 0.0, Planted::Nothing),
        register(None, 100_000, 50, 0.05, Planted::Nothing),
        register(None, 1_000_000, 50, 0.05, Planted::Nothing),
        register(None, 1_000_000, 50, 0.05, Planted::RareValue),
        register(Some(5), 10_000, 20, 0.0, Planted::Nothing),
        register(Some(5), 10_000, 20, 0.0, Planted::Flips),
        register(Some(5), 10_000, 20, 0.0, Planted::Scrambled),
        register(Some(5), 10_000, 5, 0.05, Planted::RareValue),
        register(Some(5), 10_000, 5, 0.05, Planted::Flips),
        register(Some(5), 10_000, 5, 0.05, Planted::Scrambled),
        register(Some(5), 1_000, 50, 0.0, Planted::Nothing),
        register(Some(5), 1_000, 50, 0.0, Planted::Flips),
        Case::EtcdLogs,
        lists(100_000, 5, 0.0, false),
        lists(100_000, 50, 0.05, true),
        lists(1_000_000, 5, 0.0, false),
    ]
}

impl Case {
    /// The verdict, where it is known in advance.
    pub fn is_valid(&self) -> Option<bool> {
        match self {
            Self::Register(register::Shape { planted: Planted::Scrambled, .. }) => None,
            Self::Register(shape) => Some(shape.planted == Planted::Nothing),
            Self::Lists(shape) => Some(!shape.planted),
            Self::EtcdLogs => Some(false),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (object, size, clients, timeouts, planted) = match *self {
            Self::EtcdLogs => return f.write_str("etcd logs"),
            Self::Lists(lists::Shape { transactions, clients, timeouts, planted }) => {
                let planted = if planted { ", G-single" } else { "" };
                ("list-append".into(), transactions, clients, timeouts, planted)
            }
            Self::Register(register::Shape { operations, clients, timeouts, values, planted }) => {
                let planted = match planted {
                    Planted::Nothing => "",
                    Planted::RareValue => ", rare value",
                    Planted::Flips => ", flips",
                    Planted::Scrambled => ", scrambled",
                };
                let object =
                    values.map_or("unique values".into(), |count| format!("{count} values"));
                (object, operations, clients, timeouts, planted)
            }
        };
        write!(f, "{object}, {}k, {clients} clients", size / 1_000)?;
        if timeouts > 0.0 {
            write!(f, ", {}% timeouts", timeouts * 100.0)?;
        }
        f.write_str(planted)
    }
}
