//! When requests are sent.

mod shapes;
mod traffic;
