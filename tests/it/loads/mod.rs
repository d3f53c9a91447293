//! When requests are sent.

mod shapes;
mod traffic;

mod trace_forms;
