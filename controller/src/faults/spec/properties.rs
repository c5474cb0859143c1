//! What plans, runs and the judge need to know of a kind of fault.

#[derive(Clone, Copy)]
pub struct Properties {
    /// The TaxDC type of a bug that it brings out.
    pub taxdc: &'static str,
    /// The plan's key `target`.
    pub target: Key,
    /// The plan's key `for`. Without it, the fault is over in an instant.
    pub length: Key,
    pub availability: Availability,
    pub window: Window,
    pub exits: Exits,
    /// It ends its targets and starts them again by itself.
    pub restarts: bool,
    /// Its targets are no members from then on.
    pub removes: bool,
    /// Its target has to lead when it ends.
    pub elects: bool,
    /// Its targets lose what they have not synced.
    pub loses_power: bool,
    /// Its targets are told that data is synced which is not.
    pub fakes_syncs: bool,
    /// It runs a program, whose output is kept as a log.
    pub has_output: bool,
    /// What its counts cannot prove takes a witness. This describes one.
    pub needs_witness: Option<&'static str>,
    /// What finds its queue full lands without having been held.
    pub overflow_is_not_held: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Required,
    Optional,
    Absent,
}

/// What a sound system may do while the fault lasts.
#[derive(Clone, Copy, PartialEq)]
pub enum Availability {
    Serves,
    /// A target may serve nothing.
    MayStop,
    /// A target cannot answer.
    Paused,
    /// The targets do not run, and are started when the fault ends.
    Down,
    /// No node may serve.
    NoQuorum,
}

/// For how long the nodes suffer it.
#[derive(Clone, Copy, PartialEq)]
pub enum Window {
    WhileArmed,
    /// Its effects are over long before the fault is.
    UntilHealed,
    /// For a moment after its effects.
    Lingers,
}

/// Which exits of a target it explains, apart from those of a stop or a restart.
#[derive(Clone, Copy, PartialEq)]
pub enum Exits {
    /// No others.
    None,
    /// It kills every process of its targets.
    Kills,
    /// That of each target's process, however it ends.
    Ends,
    /// That of the process to which it gave an error.
    AfterAnError,
    /// Any while it lasts. Stopping is a sound answer to a bad disk.
    WhileArmed,
    /// Also one at the next start, when many files are first read. `lasts` says that healing
    /// does not undo the damage.
    AlsoAtStart { lasts: bool },
}

impl Properties {
    /// Of a fault that has a target and a length, and excuses no outage and no exit.
    pub const fn of(taxdc: &'static str) -> Self {
        Self {
            taxdc,
            target: Key::Required,
            length: Key::Required,
            availability: Availability::Serves,
            window: Window::WhileArmed,
            exits: Exits::None,
            restarts: false,
            removes: false,
            elects: false,
            loses_power: false,
            fakes_syncs: false,
            has_output: false,
            needs_witness: None,
            overflow_is_not_held: false,
        }
    }

    /// Of a fault that kills its targets and keeps them down.
    pub const CRASH: Self = Self {
        availability: Availability::Down,
        window: Window::UntilHealed,
        exits: Exits::Kills,
        ..Self::of("crash-recovery")
    };

    pub fn holds_down(&self) -> bool {
        self.availability == Availability::Down
    }
}
