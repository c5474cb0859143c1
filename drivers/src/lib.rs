//! Workload clients for the systems under test.
