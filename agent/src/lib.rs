//! The root daemon that injects faults and counts what landed.
