//! The names of what a history can be judged against.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Declares an enum that is parsed, shown and serialised by one table of names.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $kind:literal { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(Error::UnknownName {
                        kind: $kind,
                        name: name.to_owned(),
                        choices: [$($name),*].join(", "),
                    }),
                }
            }
        }
    };
}

named_enum! {
    /// The object that the operations act on.
    Model, "model" {
        /// One register per key, unset at first, with `read`, `write` and `cas`.
        Register = "register",
        /// The same as [`Model::Register`], under Jepsen's name.
        CasRegister = "cas-register",
    }
}

named_enum! {
    /// The guarantee that a history is held to.
    Consistency, "consistency level" {
        /// Each operation takes effect at one instant between its invocation and its completion.
        Linearizable = "linearizable",
    }
}
